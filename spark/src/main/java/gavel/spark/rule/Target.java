package gavel.spark.rule;

/**
 * Where a write puts its files, and what it does about those that are there.
 *
 * @param directory the output directory's URI
 * @param scope the directory, or the partition in it that the statement's fixed values name
 */
public record Target(String directory, String scope, Mode mode, Kind kind) {
  public enum Kind {
    DIRECTORY,
    TABLE,
    /** The table of a CREATE TABLE AS SELECT, or of a saveAsTable that creates its table. */
    NEW_TABLE
  }

  public enum Mode {
    APPEND,
    ERROR_IF_EXISTS,
    /** Also an overwrite of a partition IF NOT EXISTS. */
    IGNORE,
    OVERWRITE,
    DYNAMIC_OVERWRITE
  }

  public boolean createsTable() {
    return kind == Kind.NEW_TABLE;
  }

  public boolean overwrites() {
    return mode == Mode.OVERWRITE || mode == Mode.DYNAMIC_OVERWRITE;
  }

  /** Whether this write removes everything that the other published. */
  boolean clears(Target other) {
    return mode == Mode.OVERWRITE && Paths.contains(scope, other.scope);
  }

  /** Whether the write replaces a table. Spark drops such a table, with its files, before the write can see them. */
  boolean dropsTable() {
    return createsTable() && mode == Mode.OVERWRITE;
  }

  public boolean overlaps(String path) {
    return Paths.overlap(scope, path);
  }
}
