package gavel.spark.store;

import java.io.Closeable;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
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
    return "file".equals(output.toUri().getScheme()) ? new LocalStore() : new HadoopStore(output.getFileSystem(conf));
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

  /** A directory's names, each with whether it is a directory. Empty if it does not exist. */
  Map<String, Boolean> list(String directory) throws IOException;

  byte[] read(String path) throws IOException;

  Reader open(String path) throws IOException;

  /** Creates a new file, not durably, in a directory that exists. */
  OutputStream create(String path) throws IOException;

  /** Creates or replaces a file, durably, in a directory that exists. */
  void write(String path, byte[] content) throws IOException;

  void makeDirectories(String directory) throws IOException;

  /** One atomic step, which does nothing and gives false if the source or the target's directory is missing. */
  boolean rename(String source, String target) throws IOException;

  /** Makes a file's content, or a directory's names, survive a loss of power. */
  void sync(String path) throws IOException;

  /** Returns only once the directory is gone. */
  void deleteTree(String directory) throws IOException;

  boolean deleteIfEmpty(String directory) throws IOException;
}
