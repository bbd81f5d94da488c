/**
 * The S3 requests that publishing needs and Hadoop's FileSystem does not offer, sent through S3A's own client.
 *
 * <p>{@link gavel.spark.s3.Bucket} is for drivers, and {@link gavel.spark.s3.MagicPaths} for tasks. Most applications have
 * neither hadoop-aws nor an AWS SDK, so nothing here but {@code Bucket.serves} and the records may be used until {@code serves}
 * has returned true.
 */
package gavel.spark.s3;
