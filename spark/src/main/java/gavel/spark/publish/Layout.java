package gavel.spark.publish;

import gavel.spark.rule.Paths;
import gavel.spark.stage.Attempt;
import gavel.spark.store.Store;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.hadoop.fs.Path;

/**
 * Where one writer's files go. The tag stands for its cluster, run and stage, and is in each file's name, so that a
 * later driver can tell whose a file is.
 */
public record Layout(String output, String tag) implements Serializable {
  public static final String SUCCESS = "_SUCCESS";
  private static final String OWN = ".gavel-";
  private static final Pattern PLAIN_NAME = Pattern.compile("[A-Za-z0-9_.-]{1,200}");

  public static Layout of(Path output, String tag) {
    return new Layout(output.toUri().getPath(), tag);
  }

  /** Staging is beside the output, since the output must not exist too soon: save modes and catalogs check whether it does. */
  public String staging() {
    return Paths.parent(output) + "/" + OWN + tag;
  }

  /** An attempt's directory in staging, on a file system. */
  public String staging(String attempt) {
    return staging() + "/" + attempt;
  }

  /** The directory of an output's log. A name such as day=1 is hashed, or readers could take the log for a partition. */
  static String log(String output) {
    String name = Store.name(output);
    return Paths.parent(output) + "/" + OWN + "log-" + (PLAIN_NAME.matcher(name).matches() ? name : DigestUtils.sha256Hex(name));
  }

  public String published(String file) {
    return file.isEmpty() ? output : output + "/" + file;
  }

  public String fileName(int partition, Attempt attempt) {
    return String.format(Locale.ROOT, "part-%05d-%s-%s", partition, tag, attempt.name());
  }

  /** The name of the witness file, which {@link Changes} explains. */
  String witness() {
    return OWN + "publishing-" + tag;
  }

  /** Whether readers take this for data, unlike markers and checksums. */
  public static boolean isData(String file) {
    return !Store.name(file).startsWith("_") && !Store.name(file).startsWith(".");
  }

  /** Every file under a directory of the output, relative to the output, except the staging and logs of nested outputs. */
  public List<String> files(Store store, String directory) throws IOException {
    return store.files(published(directory), name -> name.startsWith(OWN) || name.startsWith("__magic")).stream()
        .map(file -> directory.isEmpty() ? file : directory + "/" + file).toList();
  }
}
