package gavel.spark.client;

/** No answer came. The call may have taken effect, or may still do so. Callers must never take this for a refusal. */
public final class UnreachableException extends RuntimeException {
  UnreachableException(String message, Throwable cause) {
    super(message, cause);
  }
}
