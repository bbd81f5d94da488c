package gavel.spark.write;

import static org.junit.jupiter.api.Assertions.assertEquals;

import gavel.spark.harness.Child;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.Spark;
import java.io.File;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The jar of a release, compiled from this repository's history. */
record Release(String commit) {
  private static final Map<Release, Path> CLASSES = new ConcurrentHashMap<>();

  /** Oldest first. */
  static List<Release> all() throws Exception {
    Process list = new ProcessBuilder(System.getProperty("gavel.repo") + "/.ci/list-releases").start();
    List<Release> releases = list.inputReader().lines().map(Release::new).toList();
    assertEquals(0, list.waitFor(), "the exit status of list-releases");
    return releases;
  }

  /** For a {@link Driver} that runs it. */
  Map<String, String> properties() throws Exception {
    String classPath = System.getProperty(Spark.CLASS_PATH_PROPERTY);
    if (!CLASSES.containsKey(this)) {
      Path work = Scratch.directory("release");
      String line = System.getProperty("gavel.scala").equals("2.12") ? "3" : "4";
      // javac cannot compile the package exchange. It stores nothing, so this version's classes stand in for it.
      String script = "git -C \"$1\" archive $2 spark/src/main | tar -x && \"$3/bin/javac\" -proc:none -nowarn -d classes"
          + " $(find spark/src/main/java spark/src/main/spark$4 -name '*.java' ! -path '*/exchange/*')";
      try (Child build = new Child(work.resolve("log"), work, Map.of("CLASSPATH", classPath), List.of("sh", "-c", script, "sh",
          System.getProperty("gavel.repo"), commit, System.getProperty("java.home"), line))) {
        build.awaitSuccess();
      }
      CLASSES.put(this, work.resolve("classes"));
    }
    return Map.of(Spark.CLASS_PATH_PROPERTY, CLASSES.get(this) + File.pathSeparator + classPath);
  }
}
