package gavel.spark.shuffle;

/**
 * The manifest of a map task. The length of each block is in the task's file, since there are maps times reducers of them.
 *
 * @param rows with {@code dataSize}, what adaptive execution plans by
 * @param checksum Spark's, of the rows
 */
record MapOutput(long fileSize, long rows, long dataSize, long checksum) {}
