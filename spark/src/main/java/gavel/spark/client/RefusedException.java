package gavel.spark.client;

/** Gavel answered, and said no. */
public final class RefusedException extends RuntimeException {
  private final String reason;

  RefusedException(String method, String reason, String message) {
    super("Gavel refused " + method + ": " + message);
    this.reason = reason == null ? "" : reason.replaceFirst("^ERROR_REASON_", "");
  }

  /** Whether this is that ErrorReason, named without its prefix: {@code FENCED}. */
  public boolean is(String reason) {
    return this.reason.equals(reason);
  }
}
