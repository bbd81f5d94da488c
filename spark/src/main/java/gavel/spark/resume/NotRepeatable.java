package gavel.spark.resume;

/** A part of a plan cannot be compared with an earlier driver's. The message says why, as a clause for the log. */
public final class NotRepeatable extends RuntimeException {
  NotRepeatable(String obstacle) {
    super(obstacle);
  }
}
