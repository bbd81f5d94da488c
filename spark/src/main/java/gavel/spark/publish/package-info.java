/**
 * Puts a stage's files into an output, as docs/publishing.md specifies. The records are those of publishing.proto.
 *
 * <p>Each output has a log. A driver changes the output only as an entry says, each step of an entry is harmless once it is done,
 * and nobody appends until the last entry is carried out. So a driver that wakes from a pause of any length can repeat only what
 * has been done, and cannot append, since the number of its next entry is taken.
 *
 * <p>Start at {@link gavel.spark.publish.Publisher}. What differs between a file system and S3 is behind
 * {@link gavel.spark.publish.Destination}.
 */
package gavel.spark.publish;
