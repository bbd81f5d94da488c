package gavel.spark.shuffle;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.commons.lang3.exception.ExceptionUtils;

/**
 * A saved map output could not be written or read. This must not be an IOException: Spark would take that for a failed
 * fetch from the reader's own executor, and never replace the output.
 */
public final class UnusableOutput extends UncheckedIOException {
  private static final String PREFIX = "Gavel cannot use the saved map output ";
  private static final Pattern MESSAGE = Pattern.compile(PREFIX + "(.+?/\\d+-\\d+): ");

  UnusableOutput(String file, IOException cause) {
    super(PREFIX + file + ": " + cause, cause);
  }

  /** The files that made a job fail. They are found by text, since Spark does not always keep a task's exception. */
  public static Set<String> filesBehind(Throwable failure) {
    return MESSAGE.matcher(ExceptionUtils.getStackTrace(failure)).results().map(match -> match.group(1))
        .collect(Collectors.toSet());
  }
}
