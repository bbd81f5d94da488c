package gavel.spark.write;

import gavel.spark.publish.Plan;
import gavel.spark.publish.Scope;
import gavel.spark.rule.Evidence;
import gavel.spark.rule.Finished;
import gavel.spark.stage.Codec;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/**
 * What Gavel keeps of a finished write. {@link Finished} explains the other fields.
 *
 * @param metrics null if there is no evidence
 */
record Receipt(long files, Map<Integer, Long> replaced, int repeats, Evidence evidence, Metrics metrics) {
  private static final int MAX_BYTES = 64 << 10;

  /** Gives the plan that ends its stage with this receipt. */
  Plan plan(Path output, long logPosition, Scope scope, List<String> removals, Configuration conf) throws IOException {
    byte[] encoded = Codec.encode(this);
    // Found out after the seal, this could never be put right.
    if (encoded.length > MAX_BYTES) {
      throw new IOException("The write to " + output + " reads or replaces too many of the same job's writes");
    }
    boolean marker = conf.getBoolean("mapreduce.fileoutputcommitter.marksuccessfuljobs", true);
    return Plan.of(output, logPosition, scope, removals, marker, encoded);
  }
}
