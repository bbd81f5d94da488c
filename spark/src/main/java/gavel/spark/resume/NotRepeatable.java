package gavel.spark.resume;

/** A part of a plan cannot be compared with an earlier driver's. The message completes a log line. */
public final class NotRepeatable extends RuntimeException {
  NotRepeatable(String obstacle) {
    super(obstacle);
  }
}
