package gavel.spark.write;

import gavel.spark.stage.Codec;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/**
 * What a stage is sealed with: all that any driver needs to publish it, beside the winners.
 *
 * @param output the output directory's URI
 * @param removals the name of a file in staging that lists the exact files to remove
 * @param marker whether to write _SUCCESS
 */
record Plan(String output, String removals, boolean marker, Receipt receipt) {
  private static final int MAX_RECEIPT_BYTES = 64 << 10;

  /** Stores the list of removals, which may be too long for Gavel, and gives a plan that names it. */
  static Plan stage(Store store, Layout layout, Path output, Configuration conf, List<String> removals, Receipt receipt)
      throws IOException {
    // Found out after the seal, this could never be put right.
    if (Codec.encode(receipt).length > MAX_RECEIPT_BYTES) {
      throw new IOException("The write to " + output + " reads or replaces too many of the same job's writes");
    }
    // A new name each time, so that no driver can change the list that a sealed plan names.
    String list = "removals-" + UUID.randomUUID();
    store.makeDirectories(layout.staging());
    store.write(layout.staging() + "/" + list, Codec.encode(removals));
    boolean marker = conf.getBoolean("mapreduce.fileoutputcommitter.marksuccessfuljobs", true);
    return new Plan(output.toUri().toString(), list, marker, receipt);
  }
}
