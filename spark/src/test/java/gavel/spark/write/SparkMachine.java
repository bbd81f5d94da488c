package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;

import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import gavel.spark.rule.Machine;
import gavel.spark.rule.Step;
import gavel.spark.rule.Step.Save;
import gavel.spark.rule.Step.Source;
import gavel.spark.rule.Target.Mode;
import gavel.spark.shuffle.ShuffleDirectory;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.commons.io.FileUtils;

/** Runs a generated application on Spark. Tables and directories lie side by side, and hold JSON. */
final class SparkMachine implements Machine {
  private final GavelCluster gavel;
  private final Driver driver;
  /** Deep enough that the search for moved files sees only this application's. */
  private final Path root = Files.createDirectories(Scratch.directory("generated").resolve("deep/data"));
  private final int logStart;
  private boolean submitted;

  SparkMachine(GavelCluster gavel, Driver driver) throws IOException {
    this.gavel = gavel;
    this.driver = driver;
    logStart = driver.process.output().length();
  }

  @Override
  public void submit(Map<String, String> settings) throws Exception {
    Map<String, String> all = new HashMap<>(gavel.settings(root.toString()));
    all.putAll(settings);
    all.put(ShuffleDirectory.KEY, Scratch.build().resolve("it/shuffles").toString());
    all.put("spark.sql.warehouse.dir", root.toString());
    if (submitted) {
      all.put(Driver.KEEP_TABLES, "");
    }
    submitted = true;
    driver.submit(all).succeeds();
  }

  @Override
  public void stop() throws Exception {
    driver.submit(Map.of()).succeeds();
  }

  @Override
  public void save(Save save, Kill kill) throws Exception {
    List<String> parts = new ArrayList<>();
    for (Source source : save.sources()) {
      parts.add("SELECT v, p FROM " + relation(source.place())
          + (source.partition() == null ? "" : " WHERE p = " + source.partition()));
    }
    for (String row : save.driverRows()) {
      driver.viewOfRdd("SELECT '" + row.replace(":", "' AS v, ") + " AS p");
      parts.add("SELECT v, p FROM rdd");
    }
    String mode = save.mode() == Mode.DYNAMIC_OVERWRITE ? "overwrite"
        : save.mode().name().toLowerCase(Locale.ROOT).replace("_", "");
    Write write = Write.of(mode, Step.isTable(save.place()) ? save.place() : root.resolve(save.place()).toString(),
        "SELECT concat('" + save.code() + "', v) AS v, p FROM (" + String.join(" UNION ALL ", parts) + ")");
    write = save.mode() == Mode.DYNAMIC_OVERWRITE ? write.dynamic() : Step.isPartitioned(save.place()) ? write.partitioned()
        : write;

    Map<String, List<String>> before = rows();
    String error = (kill == Kill.NEVER ? driver.write(write)
        : driver.write(write, FAIL, kill == Kill.BEFORE_SEALING ? "Sealing" : "Marking")).reply().error();
    if (error != null && error.contains("stops before the write")) {
      if (!before.equals(rows())) {
        throw new AssertionError("Rows changed before a stop: " + error);
      }
      throw new Stopped(error);
    } else if (error != null && !error.contains("stopped by the gate")) {
      throw new Failed(error);
    }
  }

  private String relation(String place) throws Exception {
    if (Step.isTable(place)) {
      return place;
    }
    if (!Files.exists(root.resolve(place))) {
      throw new Failed(place + " does not exist");
    }
    driver.sql("CREATE OR REPLACE TEMPORARY VIEW " + place + " (v STRING, p INT) USING json OPTIONS (path '"
        + root.resolve(place) + "')");
    return place;
  }

  @Override
  public void put(String place, String file, List<String> rows) throws IOException {
    Path path = root.resolve(place).resolve(file);
    Files.createDirectories(path.getParent());
    Files.write(path, rows.stream().map(row -> "{\"v\":\"" + row.replace(":", "\",\"p\":") + "}").toList());
  }

  @Override
  public void deleteFile(String place, String file) throws IOException {
    Files.deleteIfExists(root.resolve(place).resolve(file));
  }

  @Override
  public void delete(String place) throws Exception {
    if (Step.isTable(place)) {
      driver.sql("DROP TABLE IF EXISTS " + place);
    }
    FileUtils.deleteDirectory(root.resolve(place).toFile());
  }

  @Override
  public void empty(String place) throws Exception {
    if (Step.isTable(place) && driver.sql("SHOW TABLES LIKE '" + place + "'").size() == 1) {
      driver.sql("TRUNCATE TABLE " + place);
    } else if (Files.exists(root.resolve(place))) {
      FileUtils.cleanDirectory(root.resolve(place).toFile());
    }
  }

  @Override
  public void move(String from, String to) throws IOException {
    for (Path file : dataFiles(root.resolve(from))) {
      Files.move(file, Files.createDirectories(root.resolve(to)).resolve(file.getFileName()));
    }
  }

  @Override
  public boolean stoodIn(String place) throws IOException {
    return driver.process.output().substring(logStart).contains("/" + place + ": its output was deleted after a finished write");
  }

  @Override
  public Map<String, List<String>> rows() throws IOException {
    Map<String, List<String>> rows = new TreeMap<>();
    for (Path file : dataFiles(root)) {
      String directory = file.getParent().getFileName().toString();
      for (String line : Files.readAllLines(file)) {
        var row = Driver.JSON.readTree(line);
        rows.computeIfAbsent(root.relativize(file).getName(0).toString(), place -> new ArrayList<>())
            .add(row.path("v").asText() + ":" + (directory.startsWith("p=") ? directory.substring(2) : row.path("p").asText()));
      }
    }
    rows.values().forEach(some -> some.sort(null));
    return rows;
  }

  private List<Path> dataFiles(Path directory) throws IOException {
    try (Stream<Path> files = Files.exists(directory) ? Files.walk(directory) : Stream.empty()) {
      return files.filter(file -> Files.isRegularFile(file) && !("/" + root.relativize(file)).matches(".*/[._].*"))
          .collect(Collectors.toList());
    }
  }
}
