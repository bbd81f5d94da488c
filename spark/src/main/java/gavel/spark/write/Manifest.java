package gavel.spark.write;

import gavel.spark.rule.Paths;
import gavel.spark.rule.Rows;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.spark.TaskContext;

/**
 * What one attempt has staged.
 *
 * @param files their sizes, by path within the output
 * @param sparkStageAttempt which attempt of Spark's stage made them
 * @param rows null for an RDD save, and in the first format of records
 */
record Manifest(Map<String, Long> files, int sparkStageAttempt, Rows rows) {
  /** Lists what the running task has staged in its directory, and makes it durable. */
  static Manifest take(Store store, String directory) throws IOException {
    Map<String, Long> sizes = new TreeMap<>();
    Set<String> directories = new TreeSet<>();
    for (String file : Layout.files(store, directory, "")) {
      store.sync(directory + "/" + file);
      sizes.put(file, store.size(directory + "/" + file));
      for (String up = directory + "/" + file; !up.equals(directory); up = Paths.parent(up)) {
        directories.add(Paths.parent(up));
      }
    }
    if (sizes.containsValue(Store.MISSING)) {
      throw new IOException("A file in " + directory + " has vanished");
    }
    for (String holder : directories) {
      store.sync(holder);
    }
    return new Manifest(sizes, TaskContext.get().stageAttemptNumber(), Tally.ofRunningTask());
  }

  /** Whether each file is in that directory, with its size. */
  boolean intact(Store store, String directory) throws IOException {
    for (Map.Entry<String, Long> file : files.entrySet()) {
      if (store.size(directory + "/" + file.getKey()) != file.getValue()) {
        return false;
      }
    }
    return true;
  }
}
