package gavel.spark.rule;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A file as a listing shows it. Its path is a whole URI. */
public record DataFile(String path, long size, long modifiedMillis) {
  private static final Pattern TAGGED = Pattern.compile("part-\\d+-([0-9a-f]{24})-");

  /** The tag of the write that made a file, or empty. It is in the name, so it follows a file that is moved. */
  public static String tagOf(String path) {
    Matcher matcher = TAGGED.matcher(path.substring(path.lastIndexOf('/') + 1));
    return matcher.find() ? matcher.group(1) : "";
  }

  public String tag() {
    return tagOf(path);
  }

  String directory() {
    return Paths.parent(path);
  }
}
