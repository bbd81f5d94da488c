package gavel.spark.publish;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.stage.Codec;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.List;
import org.apache.commons.collections4.ListUtils;
import org.apache.hadoop.fs.Path;

/**
 * What a stage is sealed with: all that any driver needs to publish it, beside the winners.
 *
 * @param output the output directory's URI
 * @param logPosition the number of the log's last entry when the old output was listed
 * @param marker whether to write _SUCCESS
 * @param details what the stage is ended with
 */
public record Plan(String output, long logPosition, Scope scope, List<String> removals, boolean marker, byte[] details,
    Overflow overflow) {
  public Plan {
    removals = ListUtils.emptyIfNull(removals);
    removals.forEach(StagedFile::requireInside);
  }

  public static Plan of(Path output, long logPosition, Scope scope, List<String> removals, boolean marker, byte[] details) {
    return new Plan(output.toUri().toString(), logPosition, scope, removals, marker, details, null);
  }

  /** Also reads the plans of the first release, which had no log and kept the removals in a file. */
  public static Plan read(byte[] sealed) throws IOException {
    JsonNode json = Codec.decode(sealed, JsonNode.class);
    return !json.path("removals").isTextual() ? Codec.convert(json, Plan.class)
        : new Plan(json.path("output").asText(), 0, Scope.of(List.of(""), false), null, json.path("marker").asBoolean(),
            Codec.encode(json.path("receipt")), new Overflow(json.path("removals").asText(), null));
  }

  /** Whether the first release sealed this plan. Its driver may then have changed the output, though nothing is logged. */
  boolean ofFirstRelease() {
    return overflow != null && overflow.sha256() == null;
  }

  /** Returns the plan to seal with. If this one is too long for Gavel, its removals move to an overflow file. */
  Plan fitted(Store store, Layout layout) throws IOException {
    Overflow file = Overflow.ifTooLong(this, store, layout);
    return file == null ? this : new Plan(output, logPosition, scope, null, marker, details, file);
  }

  List<String> allRemovals(Store store, Layout layout) throws IOException {
    return overflow == null ? removals : ofFirstRelease() ? List.of(overflow.read(store, layout, String[].class))
        : overflow.read(store, layout, Plan.class).removals;
  }
}
