package gavel.spark.write;

import gavel.spark.rule.Paths;
import gavel.spark.stage.Attempt;
import gavel.spark.store.Store;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.hadoop.fs.Path;

/**
 * Where one write's files go. The tag stands for its cluster, run and stage, and is in each file's name, so that a
 * later driver can tell whose a file is.
 */
record Layout(String output, String tag) implements Serializable {
  static final String SUCCESS = "_SUCCESS";
  private static final String STAGING = ".gavel-";

  static Layout of(Path output, String tag) {
    return new Layout(output.toUri().getPath(), tag);
  }

  /** Beside the output, which must not exist too soon: save modes and catalogs go by whether it does. */
  String staging() {
    return Paths.parent(output) + "/" + STAGING + tag;
  }

  String staging(Attempt attempt) {
    return staging() + "/" + attempt.name();
  }

  String published(String file) {
    return file.isEmpty() ? output : output + "/" + file;
  }

  String fileName(int partition, Attempt attempt) {
    return String.format(Locale.ROOT, "part-%05d-%s-%s", partition, tag, attempt.name());
  }

  /** Whether readers take this for data, unlike markers and checksums. */
  static boolean isData(String file) {
    return !Store.name(file).startsWith("_") && !Store.name(file).startsWith(".");
  }

  /** Hadoop's local file system keeps one beside each file. */
  static String checksum(String file) {
    return file.substring(0, file.lastIndexOf('/') + 1) + "." + Store.name(file) + ".crc";
  }

  /** Every file under a directory of the output, relative to the output, but for other writes' staging. */
  List<String> files(Store store, String directory) throws IOException {
    return files(store, output, directory);
  }

  static List<String> files(Store store, String root, String directory) throws IOException {
    List<String> files = new ArrayList<>();
    for (Map.Entry<String, Boolean> entry : store.list(root + "/" + directory).entrySet()) {
      String path = directory.isEmpty() ? entry.getKey() : directory + "/" + entry.getKey();
      if (!entry.getValue()) {
        files.add(path);
      } else if (!entry.getKey().startsWith(STAGING)) {
        files.addAll(files(store, root, path));
      }
    }
    return files;
  }
}
