package gavel.spark.write;

/** Thrown when both skipping a write and running it could be wrong. The write has not changed its output. */
final class Stop extends IllegalStateException {
  Stop(String message) {
    super(message);
  }
}
