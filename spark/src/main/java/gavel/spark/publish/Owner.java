package gavel.spark.publish;

import gavel.spark.publish.LogEntry.Writer;
import gavel.spark.stage.Codec;
import gavel.spark.stage.Stage;
import gavel.spark.store.Store;
import java.io.IOException;
import org.slf4j.LoggerFactory;

/**
 * Tells "gavel clean" which job a directory belongs to.
 * The tag in the directory's name is a hash, which says nothing once Gavel has forgotten the job.
 *
 * @param output for a staging directory, the name of the output beside it; null for saved shuffles
 */
public record Owner(Writer writer, String output) {
  public static void recordStaging(Stage write, Destination destination) {
    new Owner(Writer.of(write), Store.name(destination.output()))
        .save(destination.store(), Layout.of(destination.path(), write.tag()).staging());
  }

  public static void recordShuffles(Stage write, Store store, String directory) {
    new Owner(Writer.of(write), null).save(store, directory);
  }

  /** A failure is only logged, since the write does not need this file. */
  private void save(Store store, String directory) {
    String file = directory + "/_owner";
    try {
      if (store.size(file) <= 0) {
        store.writeDurably(file, Codec.plain(this, true), directory);
      }
    } catch (IOException e) {
      LoggerFactory.getLogger(Owner.class).warn("Gavel could not write {}: {}", file, e.toString());
    }
  }
}
