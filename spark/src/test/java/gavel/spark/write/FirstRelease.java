package gavel.spark.write;

import gavel.spark.harness.Child;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.Spark;
import java.io.File;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;

/** The jar of the first release, compiled from this repository's history. */
final class FirstRelease {
  private static final String COMMIT = "65a62c2";
  private static Path classes;

  private FirstRelease() {}

  /** For a {@link Driver} that runs it. */
  static synchronized Map<String, String> properties() throws Exception {
    String classPath = System.getProperty(Spark.CLASS_PATH_PROPERTY);
    if (classes == null) {
      Path work = Scratch.directory("release");
      String line = System.getProperty("gavel.scala").equals("2.12") ? "3" : "4";
      String script = "git -C \"$1\" archive $2 spark/src/main | tar -x && \"$3/bin/javac\" -proc:none -nowarn -d classes"
          + " $(find spark/src/main/java spark/src/main/spark$4 -name '*.java')";
      try (Child build = new Child(work.resolve("log"), work, Map.of("CLASSPATH", classPath), List.of("sh", "-c", script, "sh",
          System.getProperty("gavel.repo"), COMMIT, System.getProperty("java.home"), line))) {
        build.awaitSuccess();
      }
      classes = work.resolve("classes");
    }
    return Map.of(Spark.CLASS_PATH_PROPERTY, classes + File.pathSeparator + classPath);
  }
}
