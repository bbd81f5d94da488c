package gavel.spark.shuffle;

/**
 * The manifest of a map task. The lengths of its blocks are in the task's file instead, since a shuffle has one for every pair of
 * a map task and a reducer.
 *
 * @param rows with {@code dataSize}, what adaptive execution plans by
 * @param checksum Spark's checksum of the rows
 */
record MapOutput(long fileSize, long rows, long dataSize, long checksum) {}
