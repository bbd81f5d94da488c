package gavel.spark.publish;

import java.io.IOException;
import org.apache.hadoop.fs.Path;

/** A sealed stage could not be published, and has been aborted with the output untouched. Its write may be made again. */
public final class WithdrawnException extends IOException {
  WithdrawnException(Path output, String cause) {
    super("Gavel has given up the write to " + output + " before publishing any of it: " + cause);
  }
}
