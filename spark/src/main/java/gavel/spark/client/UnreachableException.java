package gavel.spark.client;

/** No answer came. The call may have taken effect, or may yet: this is never a denial. */
public final class UnreachableException extends RuntimeException {
  UnreachableException(String message, Throwable cause) {
    super(message, cause);
  }
}
