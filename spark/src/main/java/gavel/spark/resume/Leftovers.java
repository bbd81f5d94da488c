package gavel.spark.resume;

import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.stage.Stage;
import java.io.IOException;
import java.util.Collection;
import org.apache.hadoop.conf.Configuration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The notes and saved shuffles of a write that has been published or given up. */
public final class Leftovers {
  private static final Logger LOG = LoggerFactory.getLogger(Leftovers.class);

  private Leftovers() {}

  /** Takes the write's other stages that are open. They end last, so the next driver finishes what this one does not. */
  public static void remove(Stage write, Collection<Stage> parts, Configuration conf) {
    try {
      for (Stage part : parts) {
        ShuffleDirectory.delete(write, part, conf);
      }
      parts.forEach(Stage::abandon);
    } catch (IOException | RuntimeException e) {
      LOG.warn("Gavel could not remove the saved shuffles of {}, which are no longer needed: {}", write.name(), e.toString());
    }
  }
}
