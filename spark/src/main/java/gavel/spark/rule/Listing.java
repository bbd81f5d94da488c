package gavel.spark.rule;

import java.util.List;

/** The files that exist now. */
public interface Listing {
  /** The data files under a directory, or the one file that the path names. */
  List<DataFile> dataFiles(String path);

  boolean exists(String path);

  /** Looks near a directory, and not in it, for a file with this tag. The search is bounded, so it can miss. */
  Search search(String tag, String directory);

  /**
   * The result of a search.
   *
   * @param found a file's path, or null
   * @param sawSiblings whether the search covered at least everything under the directory's parent
   */
  record Search(String found, boolean sawSiblings) {}
}
