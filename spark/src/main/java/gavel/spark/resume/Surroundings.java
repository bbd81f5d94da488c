package gavel.spark.resume;

import gavel.spark.rule.Digest;
import java.io.File;
import java.io.IOException;
import java.net.URISyntaxException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileVisitOption;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.spark.SparkContext;
import org.apache.spark.api.python.PythonFunction;
import org.apache.spark.util.Utils;

/** The application's code around a user function, for when the user has named no version of it. */
final class Surroundings {
  private static final int MAX_FILES = 100_000;
  private static final char SHORT_STRING = 0x8c;
  private static final Pattern SPARKS_OWN = Pattern.compile("pyspark\\.zip|py4j-.*\\.zip|spark-core_.*\\.jar");
  private static final Pattern MODULE = Pattern.compile(".+\\.(py|pyc|so)");

  private Surroundings() {}

  /** Each jar and class file that the driver can load, with its size and time. */
  static String ofJvmFunction() throws IOException {
    requireNothingShipped();
    List<Path> roots = paths(System.getProperty("java.class.path"));
    for (ClassLoader loader = Utils.getContextOrSparkClassLoader(); loader != null; loader = loader.getParent()) {
      for (URL url : loader instanceof URLClassLoader listed ? listed.getURLs() : new URL[0]) {
        try {
          roots.add(Path.of(url.toURI()));
        } catch (URISyntaxException e) {
          throw unvouched("the class path has " + url);
        }
      }
    }
    List<String> stamps = new ArrayList<>();
    for (Path root : roots.stream().filter(Files::exists).toList()) {
      try (Stream<Path> walk = Files.walk(root, FileVisitOption.FOLLOW_LINKS)) {
        List<Path> files = walk.limit(MAX_FILES).sorted().toList();
        if (files.size() == MAX_FILES) {
          throw unvouched(root + " on the class path has too many files to compare");
        }
        for (Path file : files) {
          if (Files.isRegularFile(file) && (file.equals(root) || file.toString().endsWith(".class"))) {
            stamps.add(file.getFileName() + " " + Files.size(file) + " " + Files.getLastModifiedTime(file));
          }
        }
      }
    }
    return Digest.of(String.join("\n", stamps.stream().sorted().toList()));
  }

  /**
   * A pickle holds the code of the main script's functions, and only the names of other modules. So it must name none
   * that a worker would find outside its installed packages.
   */
  static void checkPythonFunction(PythonFunction function, byte[] pickle) throws IOException {
    requireNothingShipped();
    if (pickle[0] != (byte) 0x80 || pickle[1] < 4) {
      throw unvouched("its pickle is of an old protocol");
    }
    String text = new String(pickle, StandardCharsets.ISO_8859_1);
    List<Path> roots = paths(System.getenv("PYTHONPATH"));
    roots.addAll(paths(function.envVars().get("PYTHONPATH")));
    roots.add(Path.of(""));
    for (Path root : roots.stream().map(Path::toAbsolutePath).toList()) {
      if (Files.isRegularFile(root) && !SPARKS_OWN.matcher(root.getFileName().toString()).matches()) {
        throw unvouched("PYTHONPATH has " + root.getFileName());
      }
      for (File entry : Files.isDirectory(root) ? root.toFile().listFiles() : new File[0]) {
        String name = entry.getName().replaceFirst("\\..*", "");
        if (!name.isEmpty() && !name.equals("pyspark") && names(text, name) && isModule(entry)) {
          throw unvouched("it may use the module " + name);
        }
      }
    }
  }

  /** Whether a string in the pickle is that name, or a submodule's. Such a string follows its opcode and its length. */
  private static boolean names(String pickle, String module) {
    String name = new String(module.getBytes(StandardCharsets.UTF_8), StandardCharsets.ISO_8859_1);
    for (int at = pickle.indexOf(name, 2); at > 0; at = pickle.indexOf(name, at + 1)) {
      String whole = pickle.substring(at, Math.min(pickle.length(), at + pickle.charAt(at - 1)));
      boolean submodule = whole.startsWith(name + ".") && !whole.equals(name + ".py");
      if (pickle.charAt(at - 2) == SHORT_STRING && (whole.equals(name) || submodule)) {
        return true;
      }
    }
    return false;
  }

  private static boolean isModule(File entry) throws IOException {
    try (Stream<Path> files = Files.walk(entry.toPath(), FileVisitOption.FOLLOW_LINKS)) {
      return files.anyMatch(file -> MODULE.matcher(file.getFileName().toString()).matches());
    }
  }

  private static void requireNothingShipped() {
    SparkContext spark = SparkContext.getOrCreate();
    boolean byYarn = Stream.of("files", "archives", "pyFiles")
        .anyMatch(kind -> !spark.conf().get("spark.yarn.dist." + kind, "").isEmpty());
    if (byYarn || spark.listFiles().nonEmpty() || spark.listArchives().nonEmpty()) {
      throw unvouched("the application ships files");
    }
  }

  private static List<Path> paths(String list) {
    return new ArrayList<>(Stream.of(list == null ? new String[0] : list.split(File.pathSeparator)).map(Path::of).toList());
  }

  private static NotRepeatable unvouched(String why) {
    return new NotRepeatable("it has a user function, " + why + ", and " + UserCode.VERSION + " is not set");
  }
}
