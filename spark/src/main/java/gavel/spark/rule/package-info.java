/**
 * Decides what a resubmitted application does about the writes that its job has already finished.
 *
 * <p>A resubmission must end as an undisturbed run would have, or stop and say why. So a write is skipped only on
 * evidence, and it stops only if both skipping and running could be wrong.
 *
 * <p>Start at {@link gavel.spark.rule.Decision}. It is a pure function of the write at hand, the job's history and the
 * files that exist. Nothing here knows Spark, Hadoop or Gavel's servers.
 */
package gavel.spark.rule;
