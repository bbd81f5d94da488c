package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.harness.GavelCluster;
import gavel.spark.stage.Stage;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/** What Gavel says of a job. */
record Progress(GavelCluster gavel, String job) {
  JsonNode describe() {
    return gavel.client().call("GetJob", request());
  }

  /** The committed partitions of the write that started last. */
  Set<Integer> committed() {
    return slots("write-" + (stages("write-\\d+", false).size() - 1)).stream().map(slot -> slot.path("partition").asInt())
        .collect(Collectors.toCollection(TreeSet::new));
  }

  /** The committed map and write tasks of all unfinished writes. */
  int committedTasks() {
    return stages("write-\\d+(/shuffle-.*)?", true).stream().mapToInt(stage -> slots(stage).size()).sum();
  }

  int notes() {
    return stages(".*/notes-.*", true).stream().mapToInt(stage -> slots(stage).size()).sum();
  }

  /** Discards the notes, as if the last driver had died before it could store them. */
  void loseNotes() {
    for (String stage : stages(".*/notes-.*", true)) {
      for (JsonNode slot : slots(stage)) {
        ObjectNode request = request().put("stage", stage).put("partition", slot.path("partition").asInt());
        request.set("epoch", describe().path("epoch"));
        gavel.client().call("DiscardOutput", request.set("attempt", slot.path("attempt")));
      }
    }
  }

  List<String> stages(String pattern, boolean onlyOpen) {
    return gavel.client().pages("ListStages", request()).stream().flatMap(page -> items(page.path("stages")))
        .filter(stage -> !onlyOpen || stage.path("state").asText().equals(Stage.OPEN))
        .map(stage -> stage.path("stage").asText()).filter(name -> name.matches(pattern)).toList();
  }

  private List<JsonNode> slots(String stage) {
    return items(gavel.client().call("GetStage", request().put("stage", stage)).path("slots")).toList();
  }

  private static Stream<JsonNode> items(JsonNode array) {
    return StreamSupport.stream(array.spliterator(), false);
  }

  private ObjectNode request() {
    return Client.object().put("job", job);
  }
}
