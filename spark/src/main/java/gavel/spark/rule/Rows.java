package gavel.spark.rule;

/**
 * The rows that a write computed.
 *
 * @param checksum the sum of their hashes, which does not depend on their order; or null if it is not known
 * @param allColumns false if the hashes leave out columns that hold only the clock or random values
 */
public record Rows(long count, Long checksum, boolean allColumns) {
  boolean none() {
    return checksum != null && count == 0;
  }

  boolean equalWhereHashed(Rows other) {
    return checksum != null && equals(other);
  }

  boolean identical(Rows other) {
    return equalWhereHashed(other) && (allColumns || count == 0);
  }
}
