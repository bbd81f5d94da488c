/**
 * Decides which of an earlier driver's tasks a write may keep, by one rule: results of different drivers may be mixed in
 * a stage if everything that two of its tasks share is identical. What one task alone sees may vary.
 *
 * <p>Safety rests on {@link gavel.spark.resume.Fingerprint} alone: results are kept only under an equal one. Whatever is
 * replayed from {@link gavel.spark.resume.Notes} only makes an equal one likely.
 */
package gavel.spark.resume;
