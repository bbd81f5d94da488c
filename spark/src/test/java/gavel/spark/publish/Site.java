package gavel.spark.publish;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import gavel.spark.rule.Paths;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/** The output of one schedule, alone in its parent directory, on a file system. */
class Site {
  final FileSystem fs;
  final Path output;
  final String directory;
  /** The script's own access, which takes no steps. */
  private final Store store;

  Site(FileSystem fs, Store store, String root) {
    this.fs = fs;
    this.store = store;
    output = new Path(root + "/" + Nonces.next() + "/out");
    directory = output.toUri().getPath();
  }

  Store storeOf(ScriptJob job, Gate gate) {
    return gate.around(Store.class, store, (method, arguments, result) -> { });
  }

  /** The content of each file. Witnesses are left out, and so is a checksum, unless its file is missing. */
  Map<String, String> files() throws IOException {
    List<String> names = store.files(directory, name -> false);
    List<String> checksums = names.stream().map(Site::checksumOf).toList();
    Map<String, String> files = new TreeMap<>();
    for (String name : names) {
      if (!checksums.contains(name) && !isWitness(name)) {
        files.put(name, new String(store.read(directory + "/" + name), UTF_8));
      }
    }
    return files;
  }

  private boolean isWitness(String file) {
    return file.startsWith(new Layout(directory, "").witness());
  }

  private static String checksumOf(String file) {
    return file.replaceFirst("[^/]+$", ".$0.crc");
  }

  /** Gives a file another name, as a program that knows nothing of Gavel would. */
  void rename(String from, String to) throws IOException {
    store.write(directory + "/" + to, store.read(directory + "/" + from));
    delete(directory + "/" + from);
  }

  void delete(String path) throws IOException {
    fs.delete(new Path(path), false);
  }

  void lose(ScriptJob job, String file) throws IOException {
    for (String tag : job.tags) {
      String staging = new Layout(directory, tag).staging();
      for (String staged : store.files(staging, name -> false)) {
        if (ScriptJob.standsFor(staged, file)) {
          delete(staging + "/" + staged);
        }
      }
    }
  }

  void checkClean() throws IOException {
    // The empty name is S3A's marker for the directory itself.
    Set<String> lasting = Set.of("", Store.name(directory), Store.name(Layout.log(directory)));
    assertEquals(List.of(), store.firstNames(Paths.parent(directory), Integer.MAX_VALUE).stream()
        .filter(name -> !lasting.contains(name)).toList(), "staging is left");
    assertEquals(List.of(), store.files(directory, name -> false).stream().filter(this::isWitness).toList(), "a witness is left");
  }
}
