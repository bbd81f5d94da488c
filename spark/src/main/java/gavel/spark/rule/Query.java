package gavel.spark.rule;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * What a write computes from its files. It leaves out their paths, the clock, and seeds that Spark chose.
 *
 * @param parts a digest of each part, so that a message can say which one differs
 * @param draws names each random choice that another write of the same application could share, such as a seed
 */
public record Query(Map<Part, String> parts, Visibility visibility, Set<Long> draws) {
  public enum Part {
    FORMAT("format, options or partitioning"),
    COLUMNS("output columns"),
    SOURCES("sources' order, formats, options or columns"),
    OPERATORS("operators or expressions"),
    CONSTANTS("constants"),
    DRIVER_ROWS("rows from the driver"),
    FUNCTIONS("user functions"),
    CODE_VERSION("code version"),
    SETTINGS("settings");

    final String words;

    Part(String words) {
      this.words = words;
    }

    /** Whether a difference in this part changes the files even if the rows are equal. */
    public boolean changesFiles() {
      return this == FORMAT || this == COLUMNS;
    }

    /** Whether this part can differ between two runs of the same statement, as a pickle does when the script's path changes. */
    boolean incidental() {
      return this == DRIVER_ROWS || this == FUNCTIONS || this == CODE_VERSION || this == SETTINGS;
    }
  }

  /** How much of what decides the rows is in the digests and the files. */
  public enum Visibility {
    WHOLE,
    /** Everything except the code that a user function calls. */
    ALL_DATA,
    /** A source has no version, like JDBC or an RDD. */
    PARTIAL
  }

  /** The same query, for a write that must be computed again before it is skipped. */
  public Query toBeComputed() {
    return visibility == Visibility.WHOLE ? new Query(parts, Visibility.ALL_DATA, draws) : this;
  }

  public List<Part> differences(Query other) {
    return Arrays.stream(Part.values()).filter(part -> !digest(part).equals(other.digest(part))).toList();
  }

  /** Whether a reader would get the same from both, given equal rows. */
  boolean writesAlike(Query other) {
    return differences(other).stream().noneMatch(part -> part.changesFiles() || part == Part.SETTINGS);
  }

  /** Whether it has rows that the application may have got from an earlier action. */
  boolean hasDriverRows() {
    return parts.containsKey(Part.DRIVER_ROWS);
  }

  /** A digest of the statement, without its incidental parts. */
  String statement() {
    return Digest.of(Arrays.stream(Part.values()).filter(part -> !part.incidental()).map(this::digest).toList().toString());
  }

  private String digest(Part part) {
    return parts.getOrDefault(part, "");
  }
}
