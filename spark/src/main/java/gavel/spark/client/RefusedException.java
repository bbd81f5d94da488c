package gavel.spark.client;

/** Gavel answered the call, and refused it. */
public final class RefusedException extends RuntimeException {
  private final String reason;

  RefusedException(String method, String reason, String message) {
    super("Gavel refused " + method + ": " + message);
    this.reason = reason == null ? "" : reason.replaceFirst("^ERROR_REASON_", "");
  }

  /** Whether the refusal has that ErrorReason, which is named without its prefix, as in {@code FENCED}. */
  public boolean is(String reason) {
    return this.reason.equals(reason);
  }
}
