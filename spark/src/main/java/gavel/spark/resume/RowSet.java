package gavel.spark.resume;

import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.catalyst.expressions.XXH64;

/**
 * A count and a checksum of some rows, the same in whatever order they come.
 * They are stored, so the way they are computed must never change.
 */
public final class RowSet {
  private long count;
  private long sum;

  public void add(UnsafeRow row) {
    count++;
    sum += XXH64.hashUnsafeBytes(row.getBaseObject(), row.getBaseOffset(), row.getSizeInBytes(), 0);
  }

  public long count() {
    return count;
  }

  public long checksum() {
    return sum;
  }

  @Override
  public String toString() {
    return count + " " + sum;
  }
}
