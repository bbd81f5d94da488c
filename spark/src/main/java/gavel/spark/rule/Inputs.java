package gavel.spark.rule;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;

/**
 * The files that a finished write read, in a bounded space.
 *
 * @param roots a few paths that cover all those that its query named
 * @param rootsDigest a digest of exactly the paths that it named
 * @param arrangement a digest of which source named which path
 * @param outside the files that this job did not write
 * @param own how many files it read of each of the job's writes, by their numbers
 */
public record Inputs(Set<String> roots, long rootsDigest, String arrangement, List<Group> outside, Map<Integer, Long> own) {
  static final int MAX_GROUPS = 256;
  private static final int MAX_ROOTS = 32;

  /**
   * One file or, where there are too many to name, all that were read under a directory.
   *
   * @param names a digest of their paths
   * @param versions a digest of their paths, sizes and times
   */
  public record Group(String path, int count, long names, long versions, long newestMillis) {
    static Group of(String path, List<DataFile> files) {
      return new Group(path, files.size(), Digest.ofSet(files.stream().map(DataFile::path)), versions(files),
          files.stream().mapToLong(DataFile::modifiedMillis).max().orElse(0));
    }

    private static long versions(List<DataFile> files) {
      return Digest.ofSet(files.stream().map(file -> file.path() + " " + file.size() + " " + file.modifiedMillis()));
    }

    boolean matches(List<DataFile> files) {
      return files.size() == count && versions(files) == versions;
    }

    /** The extra file, if these are the group's files and one more. The digest is a sum, so the difference is that file's. */
    Optional<DataFile> surplus(List<DataFile> files) {
      long difference = versions(files) - versions;
      return files.size() != count + 1 ? Optional.empty()
          : files.stream().filter(file -> versions(List.of(file)) == difference).findFirst();
    }

    boolean hasNamesOf(List<DataFile> files) {
      return of(path, files).names == names;
    }
  }

  static Inputs of(Write write, Timeline timeline) {
    List<DataFile> outside = timeline.outside(write.files());
    Set<String> paths = Paths.summarize(outside.stream().map(DataFile::path).toList(), MAX_GROUPS);
    Map<String, List<DataFile>> grouped = new TreeMap<>();
    outside.forEach(file -> grouped.computeIfAbsent(Paths.closest(paths, file.path()), path -> new ArrayList<>()).add(file));
    return new Inputs(Paths.summarize(write.roots(), MAX_ROOTS), Digest.ofSet(write.roots().stream()),
        Digest.of(write.roots().toString()),
        grouped.entrySet().stream().map(group -> Group.of(group.getKey(), group.getValue())).toList(),
        timeline.countOwn(write.files().stream().map(DataFile::path)));
  }

  boolean hasRootsOf(Write write) {
    return rootsDigest == Digest.ofSet(write.roots().stream());
  }

  /** Whether the write has the same paths in other positions, as when {@code a EXCEPT b} has become {@code b EXCEPT a}. */
  boolean rearrangedIn(Write write) {
    return hasRootsOf(write) && !arrangement.equals(Digest.of(write.roots().toString()));
  }

  boolean overlaps(Target target) {
    return roots.stream().anyMatch(target::overlaps);
  }
}
