package gavel.spark.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** Directories under the build directory, kept after a run so that its logs can be read. */
public final class Scratch {
  private Scratch() {}

  public static Path build() {
    return Path.of(System.getProperty("gavel.build")).toAbsolutePath();
  }

  public static Path directory(String name) throws IOException {
    return Files.createTempDirectory(Files.createDirectories(build().resolve("it")), name + "-");
  }
}
