/**
 * Saves map outputs on a shared file system, and reads them from there. {@link gavel.spark.resume} decides which may be
 * used again.
 */
package gavel.spark.shuffle;
