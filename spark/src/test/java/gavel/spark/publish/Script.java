package gavel.spark.publish;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** A file of driver/testdata/publishing, whose README defines the language. Each command is a list of words. */
record Script(String name, List<List<String>> commands) {
  private static final Path DIRECTORY = Path.of("../driver/testdata/publishing");
  private static final String SUFFIX = ".txt";

  static List<Script> all() throws IOException {
    List<Script> scripts = new ArrayList<>();
    try (Stream<Path> files = Files.list(DIRECTORY)) {
      for (String file : files.map(path -> path.getFileName().toString()).sorted().toList()) {
        if (file.endsWith(SUFFIX)) {
          scripts.add(named(file.substring(0, file.length() - SUFFIX.length())));
        }
      }
    }
    return scripts;
  }

  static Script named(String name) throws IOException {
    return of(name, Files.readString(DIRECTORY.resolve(name + SUFFIX)));
  }

  static Script of(String name, String text) {
    return new Script(name, text.lines().map(line -> line.replaceFirst("#.*", "").trim()).filter(line -> !line.isEmpty())
        .map(line -> List.of(line.split("\\s+"))).toList());
  }

  int starts() {
    return (int) commands.stream().filter(words -> words.get(0).equals("start")).count();
  }
}
