package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.write.Driver.Call;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.apache.commons.lang3.ArrayUtils;

/** For cases that interrupt a write whose shuffles are saved, and submit it again. */
abstract class Interruptions extends OneJvm {
  /** The ids below 800, in four partitions. */
  static final String IDS = "range(0, 800, 1, 4)";
  /** A random value that no seed determines. */
  static final String RANDOM = "java_method('java.lang.Math', 'random')";

  @Override
  void submit(String... settings) throws Exception {
    super.submit(ArrayUtils.addAll(new String[] {ShuffleDirectory.KEY, path("shuffles"),
        "spark.sql.adaptive.coalescePartitions.enabled", "false", "spark.sql.autoBroadcastJoinThreshold", "-1"}, settings));
  }

  Progress progress() {
    return new Progress(gavel, job);
  }

  Write write(String query) {
    return Write.of("append", path("out"), query);
  }

  Write program(String name) {
    return write(name).as(Programs.FORMAT);
  }

  /** Fails the write's own stage from its third partition on, and starts a new driver. */
  Call interrupt(Write write, String... settings) throws Exception {
    Call call = driver.write(write, FAIL, 2).fails("stopped by the gate");
    submit(settings);
    return call;
  }

  Call assertKeepsAll(Write write) throws Exception {
    int committed = progress().committedTasks();
    Call call = driver.write(write).succeeds();
    assertTrue(committed > 0);
    assertEquals(committed, call.kept(), write.query());
    return call;
  }

  /** Selects from the output. */
  String select(String columns) throws Exception {
    return driver.sql("SELECT " + columns + " FROM json.`" + path("out") + "`").get(0);
  }

  void assertEachIdOnce() throws Exception {
    assertEquals("[800,800]", select("count(*), count(DISTINCT id)"));
  }

  List<Path> savedFiles() throws IOException {
    try (Stream<Path> files = Files.walk(root.resolve("shuffles"))) {
      return files.filter(file -> Files.isRegularFile(file) && !file.endsWith("_owner")).sorted().toList();
    }
  }
}
