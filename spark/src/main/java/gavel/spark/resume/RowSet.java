package gavel.spark.resume;

import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.catalyst.expressions.XXH64;

/** A name for some rows, the same in whatever order they come. */
final class RowSet {
  private long count;
  private long sum;

  void add(UnsafeRow row) {
    count++;
    sum += XXH64.hashUnsafeBytes(row.getBaseObject(), row.getBaseOffset(), row.getSizeInBytes(), 0);
  }

  @Override
  public String toString() {
    return count + " " + sum;
  }
}
