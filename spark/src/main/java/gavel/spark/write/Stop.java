package gavel.spark.write;

/** Both skipping a write and running it could be wrong. Nothing of its output has been changed. */
final class Stop extends IllegalStateException {
  Stop(String message) {
    super(message);
  }
}
