package gavel.spark.rule;

import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;

/** Paths as text, with no slash at the end. */
public final class Paths {
  private static final int NAMED_IN_A_MESSAGE = 3;
  private static final int CHARACTERS_EACH = 150;

  private Paths() {}

  public static String parent(String path) {
    return path.substring(0, Math.max(0, path.lastIndexOf('/')));
  }

  static boolean contains(String directory, String path) {
    return directory.isEmpty() || path.equals(directory) || path.startsWith(directory + "/");
  }

  static boolean overlap(String one, String other) {
    return contains(one, other) || contains(other, one);
  }

  /** The path or the closest directory above it that is in the set, or null. */
  public static String closest(Set<String> among, String path) {
    for (String above = path; ; above = parent(above)) {
      if (among.contains(above)) {
        return above;
      }
      if (above.isEmpty()) {
        return null;
      }
    }
  }

  /** At most {@code most} paths that cover all of these. The fullest directories are the first to replace their files. */
  static Set<String> summarize(Collection<String> paths, int most) {
    Set<String> kept = new TreeSet<>(paths);
    while (kept.size() > most || kept.stream().mapToLong(String::length).sum() > (long) most * CHARACTERS_EACH) {
      Map<String, List<String>> byParent =
          kept.stream().collect(Collectors.groupingBy(Paths::parent, TreeMap::new, Collectors.toList()));
      List<List<String>> fullestFirst =
          byParent.values().stream().sorted(Comparator.comparingInt(siblings -> -siblings.size())).toList();
      // Files that are alone in their directories are all replaced in one pass. Otherwise one path would be shortened up to the
      // root before the rest are touched.
      int fewest = Math.min(2, fullestFirst.get(0).size());
      for (List<String> siblings : fullestFirst) {
        if (siblings.size() < fewest || (siblings.size() < fullestFirst.get(0).size() / 2)) {
          break;
        }
        siblings.forEach(kept::remove);
        kept.add(parent(siblings.get(0)));
      }
    }
    return kept;
  }

  /** The first few names, for a message. */
  static String some(Collection<String> names) {
    String first = names.stream().sorted().limit(NAMED_IN_A_MESSAGE).collect(Collectors.joining(", "));
    return names.size() <= NAMED_IN_A_MESSAGE ? first : first + " and " + (names.size() - NAMED_IN_A_MESSAGE) + " more";
  }
}
