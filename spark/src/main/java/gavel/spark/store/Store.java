package gavel.spark.store;

import gavel.spark.rule.Paths;
import gavel.spark.s3.Bucket;
import java.io.Closeable;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/** What publishing and saved shuffles need of a file system. Paths are absolute, with no scheme. */
public interface Store {
  /** The size of a file that does not exist. */
  long MISSING = -1;

  /** An open file. */
  interface Reader extends Closeable {
    void readFully(long position, byte[] into) throws IOException;
  }

  static Store of(Path output, Configuration conf) throws IOException {
    if ("file".equals(output.toUri().getScheme())) {
      return new LocalStore();
    }
    FileSystem fs = output.getFileSystem(conf);
    return Bucket.serves(fs) ? new S3Store(fs, Bucket.of(fs)) : new HadoopStore(fs);
  }

  static String name(String path) {
    return path.substring(path.lastIndexOf('/') + 1);
  }

  long size(String path) throws IOException;

  default boolean exists(String path) throws IOException {
    return size(path) != MISSING;
  }

  default boolean isLink(String path) {
    return false;
  }

  /** A directory's names in order, each with whether it is a directory. Empty if it does not exist. */
  Map<String, Boolean> list(String directory) throws IOException;

  /**
   * The first names in a directory, in order.
   * It may return more or fewer than the limit, but none only if the directory is empty.
   */
  default List<String> firstNames(String directory, int limit) throws IOException {
    return List.copyOf(list(directory).keySet());
  }

  /** Every file under a directory, relative to it, except those in directories whose names are skipped. */
  default List<String> files(String directory, Predicate<String> skipped) throws IOException {
    List<String> files = new ArrayList<>();
    for (Map.Entry<String, Boolean> entry : list(directory).entrySet()) {
      if (!entry.getValue()) {
        files.add(entry.getKey());
      } else if (!skipped.test(entry.getKey())) {
        files(directory + "/" + entry.getKey(), skipped).forEach(file -> files.add(entry.getKey() + "/" + file));
      }
    }
    return files;
  }

  byte[] read(String path) throws IOException;

  /** Null if there is no such file. */
  default byte[] readIfExists(String path) throws IOException {
    try {
      return read(path);
    } catch (FileNotFoundException | NoSuchFileException e) {
      return null;
    }
  }

  Reader open(String path) throws IOException;

  /** Creates a new file, not durably, in a directory that exists. */
  OutputStream create(String path) throws IOException;

  /** Creates or replaces a file, durably, in a directory that exists. */
  void write(String path, byte[] content) throws IOException;

  /** Also makes the directories between the root, which exists, and the file, and makes all their names durable. */
  default void writeDurably(String path, byte[] content, String root) throws IOException {
    makeDirectories(Paths.parent(path));
    write(path, content);
    for (String above = path; !above.equals(root); above = Paths.parent(above)) {
      sync(Paths.parent(above) + "/");
    }
  }

  /**
   * Adds a file with a directory of its own, in one step, or does nothing if that directory is there.
   *
   * @param draft a free name for a directory, which is gone again afterwards
   */
  void createIfAbsent(String path, byte[] content, String draft) throws IOException;

  void makeDirectories(String directory) throws IOException;

  /** One atomic step, which does nothing and gives false if the source or the target's directory is missing. */
  boolean rename(String source, String target) throws IOException;

  /** Makes a file's content, or a directory's names, survive a loss of power. */
  void sync(String path) throws IOException;

  /** Does nothing if there is no such file. */
  void delete(String file) throws IOException;

  /** Gives a directory another's permissions, and then its group. */
  void copyAccess(String model, String directory) throws IOException;

  /** Returns only once the directory is gone. */
  void deleteTree(String directory) throws IOException;

  boolean deleteIfEmpty(String directory) throws IOException;
}
