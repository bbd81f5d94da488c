package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.client.Client;
import gavel.spark.harness.GavelCluster;
import java.util.Set;
import java.util.TreeSet;

/** What Gavel says of a job. */
record Progress(GavelCluster gavel, String job) {
  JsonNode describe() {
    return gavel.client().call("GetJob", Client.object().put("job", job));
  }

  /** The committed partitions of the write that started last. */
  Set<Integer> committed() {
    String stage = "write-" + (describe().path("stages").asInt() - 1);
    Set<Integer> partitions = new TreeSet<>();
    gavel.client().call("GetStage", Client.object().put("job", job).put("stage", stage)).path("slots")
        .forEach(slot -> partitions.add(slot.path("partition").asInt()));
    return partitions;
  }
}
