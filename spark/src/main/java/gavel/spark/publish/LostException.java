package gavel.spark.publish;

import java.io.IOException;

/** A file that publishing needs is neither staged nor in place. */
final class LostException extends IOException {
  LostException(String message) {
    super(message);
  }
}
