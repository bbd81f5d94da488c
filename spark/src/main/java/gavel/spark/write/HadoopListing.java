package gavel.spark.write;

import gavel.spark.publish.Layout;
import gavel.spark.rule.DataFile;
import gavel.spark.rule.Listing;
import gavel.spark.store.Store;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/** Lists files as Spark's readers do, so that their sizes and times compare with a scan's. */
final class HadoopListing implements Listing {
  private static final int SEARCH_LEVELS_UP = 4;
  private static final int SEARCH_NAMES = 20_000;

  private final Configuration conf;
  /** A write is judged twice, and a search takes long. */
  private final Map<String, Search> searchesByTag = new HashMap<>();

  HadoopListing(Configuration conf) {
    this.conf = conf;
  }

  @Override
  public List<DataFile> dataFiles(String path) {
    List<DataFile> files = new ArrayList<>();
    try {
      FileSystem fs = new Path(path).getFileSystem(conf);
      collect(fs, fs.getFileStatus(new Path(path)), path, files);
    } catch (FileNotFoundException e) {
      return List.of();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return files;
  }

  private static void collect(FileSystem fs, FileStatus status, String path, List<DataFile> files) throws IOException {
    if (!status.isDirectory()) {
      files.add(new DataFile(path, status.getLen(), status.getModificationTime()));
      return;
    }
    FileStatus[] entries;
    try {
      entries = fs.listStatus(status.getPath());
    } catch (FileNotFoundException deletedMeanwhile) {
      return;
    }
    for (FileStatus entry : entries) {
      String name = entry.getPath().getName();
      if (Layout.isData(name) || (name.startsWith("_") && name.contains("="))) {
        collect(fs, entry, path + "/" + name, files);
      }
    }
  }

  @Override
  public boolean exists(String path) {
    try {
      return new Path(path).getFileSystem(conf).exists(new Path(path));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public Search search(String tag, String directory) {
    return searchesByTag.computeIfAbsent(tag, unseen -> walk(tag, directory));
  }

  /** Goes breadth first from the parent, and then from further up. It leaves out hidden directories, such as the trash. */
  private Search walk(String tag, String directory) {
    Path start = new Path(directory);
    Set<String> seen = new HashSet<>(Set.of(start.toUri().getPath()));
    int names = 0;
    Path above = start.getParent();
    for (int level = 0; level < SEARCH_LEVELS_UP && above != null && !(level > 0 && above.isRoot()); level++) {
      Deque<String> queue = new ArrayDeque<>(List.of(above.toUri().getPath()));
      seen.add(queue.peek());
      while (!queue.isEmpty() && names < SEARCH_NAMES) {
        String next = queue.remove();
        for (Map.Entry<String, Boolean> entry : listIfAllowed(start, next).entrySet()) {
          names++;
          String path = next + (next.endsWith("/") ? "" : "/") + entry.getKey();
          if (entry.getKey().startsWith(".")) {
            continue;
          }
          if (DataFile.tagOf(path).equals(tag)) {
            return new Search(path, true);
          }
          if (entry.getValue() && seen.add(path)) {
            queue.add(path);
          }
        }
      }
      if (!queue.isEmpty()) {
        return new Search(null, level > 0);
      }
      above = above.getParent();
    }
    return new Search(null, true);
  }

  private Map<String, Boolean> listIfAllowed(Path sameFileSystem, String directory) {
    try {
      return Store.of(sameFileSystem, conf).list(directory);
    } catch (IOException othersDirectory) {
      return Map.of();
    }
  }
}
