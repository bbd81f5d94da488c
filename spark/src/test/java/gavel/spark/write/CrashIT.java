package gavel.spark.write;

import static gavel.spark.write.Gate.Action.HOLD;
import static gavel.spark.write.Gate.Action.HOLD_FIRST_ATTEMPT;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Await;
import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.Spark;
import gavel.spark.publish.Layout;
import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.write.Driver.Call;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Real signals, on the local file system and on HDFS. Each driver is stopped in the middle of many writes at once. */
class CrashIT {
  private static final Set<Integer> FIRST_HALF = Set.of(0, 1, 2, 3);
  private static final Set<Integer> SECOND_HALF = Set.of(4, 5, 6, 7);
  private static final Configuration HADOOP = new Configuration();

  private static GavelCluster gavel;
  private static Hdfs hdfs;

  @BeforeAll
  static void start() throws Exception {
    gavel = new GavelCluster(true);
    hdfs = new Hdfs();
  }

  @AfterAll
  static void stop() {
    try (GavelCluster servers = gavel; Hdfs files = hdfs) {
      gavel = null;
    }
  }

  private static List<String> roots(String name) throws IOException {
    return List.of("file:" + Scratch.directory(name), hdfs.root() + "/" + name);
  }

  @Test
  void killedDriversAndLeadersLoseNothingAndDoubleNothing() throws Exception {
    Progress progress = new Progress(gavel, "killed");
    List<String> roots = roots("killed");
    Map<Write, String> publishing = new LinkedHashMap<>();
    List<Write> halfway = new ArrayList<>();
    for (String root : roots) {
      publishing.put(Write.of("overwrite", root + "/overwrite", rows(0)).partitioned(), "Moving part-00004");
      publishing.put(Write.of("errorifexists", root + "/new", rows(0)), "Moving part-00004");
      publishing.put(Write.of("append", root + "/append", rows(0)), "Ended");
      halfway.add(Write.of("append", root + "/half", rows(0)).as("parquet"));
    }
    try (Driver first = new Driver(Driver.CLUSTER)) {
      first.submit(gavel.settings("killed")).succeeds();
      for (String root : roots) {
        put(root + "/overwrite/p=7/old.json", "{\"id\":-1}");
      }
      for (Map.Entry<Write, String> write : publishing.entrySet()) {
        first.write(write.getKey(), HOLD, write.getValue()).reachesGate();
      }
      for (Write write : halfway) {
        first.write(write, HOLD, 4).reachesGate();
        first.process.await("half of the commits", () -> progress.committed().equals(FIRST_HALF));
      }
      first.process.kill();
    }
    for (String root : roots) {
      assertEquals(4, tree(root + "/new").keySet().stream().filter(Layout::isData).count());
    }

    try (Driver second = new Driver(Driver.CLUSTER)) {
      second.submit(gavel.settings("killed")).succeeds();
      for (Write write : publishing.keySet()) {
        assertEquals(Set.of(), second.write(write).succeeds().computed());
        second.assertHolds(write, rows(0));
        assertTrue(tree(write.path()).containsKey("_SUCCESS"));
      }
      for (Write write : halfway) {
        assertEquals(SECOND_HALF, second.write(write).succeeds().logs("4 of 8 partitions").computed());
        second.assertHolds(write, rows(0));
      }
      for (String root : roots) {
        assertEquals(List.of("append", "half", "new", "overwrite"),
            Arrays.stream(list(root)).map(file -> file.getPath().getName())
                .filter(name -> !name.startsWith(".gavel-log-")).sorted().toList());
      }

      // The remaining tasks ask to commit while there is no leader.
      Write write = Write.of("append", roots.get(0) + "/leader", rows(0));
      Call call = second.write(write, HOLD, 4).reachesGate();
      second.process.await("half of the commits", () -> progress.committed().equals(FIRST_HALF));
      int leader = gavel.leader();
      gavel.kill(leader);
      call.open().succeeds();
      gavel.start(leader);
      second.assertHolds(write, rows(0));
      assertFalse(second.process.output().contains("Lost task"));
    }
  }

  @Test
  @Tag("slow")
  void aDeposedDriverLeavesTheOutputUntouchedWhereverItWakes() throws Exception {
    Progress progress = new Progress(gavel, "deposed");
    List<String> roots = roots("deposed");
    Map<Write, Call> held = new LinkedHashMap<>();
    try (Driver old = new Driver(Driver.CLUSTER); Driver successor = new Driver(Spark.LOCAL)) {
      old.submit(gavel.settings("deposed")).succeeds();
      for (String root : roots) {
        for (String step : List.of("Sealing", "Removing", "Moving part-00004", "Marking")) {
          Write write = Write.of("overwrite", root + "/" + step.substring(0, 4), rows(0));
          put(write.path() + "/old.json", "{\"id\":-1,\"p\":0}");
          held.put(write, old.write(write, HOLD, step).reachesGate());
        }
      }
      Write halfway = Write.of("overwrite", roots.get(0) + "/half", rows(0));
      held.put(halfway, old.write(halfway, HOLD, 4).reachesGate());
      old.process.await("half of the commits", () -> progress.committed().equals(FIRST_HALF));
      old.process.pause();

      successor.submit(gavel.settings("deposed")).succeeds();
      Map<Write, Map<String, String>> before = new LinkedHashMap<>();
      for (Write write : held.keySet()) {
        successor.write(write).succeeds();
        successor.assertHolds(write, rows(0));
        // As a later job might leave it: the name that the old plan removes is in use again, and there is no marker.
        put(write.path() + "/old.json", "{\"id\":-2,\"p\":0}");
        new Path(write.path()).getFileSystem(HADOOP).delete(new Path(write.path(), "_SUCCESS"), false);
        before.put(write, tree(write.path()));
      }

      old.process.resume();
      for (Map.Entry<Write, Call> write : held.entrySet()) {
        String error = String.valueOf(write.getValue().open().reply().error());
        assertTrue(error.matches("(?s).*(was fenced|Gavel refused|Gavel did not let).*"), error);
        assertEquals(before.get(write.getKey()), tree(write.getKey().path()));
      }
    }
  }

  /** Its keys are random, so rows are lost and doubled if a reader sees two attempts of one map task. */
  private static Write shuffled(String root) {
    return Write.of("append", root + "/out", "SELECT /*+ REPARTITION(8, v) */ * FROM (SELECT id, " + Interruptions.RANDOM
        + " v FROM range(0, 800, 1, 8) WHERE " + Gate.filter("scan") + ")");
  }

  private static void assertEachIdOnce(Driver driver, Write write) throws Exception {
    assertEquals(List.of("[800,800]"), driver.sql("SELECT count(*), count(DISTINCT id) FROM json.`" + write.path() + "`"));
  }

  @Test
  @Tag("sample")
  void savedShufflesOutliveAPausedDriverAndAKilledOne() throws Exception {
    Progress progress = new Progress(gavel, "shuffles");
    String root = hdfs.root() + "/shuffles";
    String[] saved = {ShuffleDirectory.KEY, root + "/saved"};
    Write write = shuffled(root);
    try (Driver paused = new Driver(Driver.CLUSTER); Driver killed = new Driver(Driver.CLUSTER);
        Driver last = new Driver(Spark.LOCAL)) {
      paused.submit(gavel.settings("shuffles"), saved).succeeds();
      Call old = paused.write(write, HOLD, "scan", 4).reachesGate();
      paused.process.await("half of the map tasks", () -> progress.committedTasks() == 4 && old.mapTasks() == 8);
      paused.process.pause();

      killed.submit(gavel.settings("shuffles"), saved).succeeds();
      Call second = killed.write(write, HOLD, 4).reachesGate();
      killed.process.await("half of the write", () -> progress.committed().equals(FIRST_HALF));
      assertEquals(SECOND_HALF, second.ran("scan"));
      paused.process.resume();
      String error = String.valueOf(old.open().reply().error());
      assertTrue(error.matches("(?s).*(was fenced|Gavel refused|Gavel did not let).*"), error);
      killed.process.kill();

      last.submit(gavel.settings("shuffles"), saved).succeeds();
      Call third = last.write(write).succeeds().logs("4 of 8 partitions are already committed, and 8 of 8 map tasks were kept");
      assertEquals(0, third.mapTasks());
      assertEquals(SECOND_HALF, third.computed());
      assertEachIdOnce(last, write);
      assertEquals(Map.of(), tree(root + "/saved"));
    }
  }

  /** The baseline: the same faults on stock Spark. */
  @Test
  @Tag("slow")
  void stockSparkRecomputesAndDoublesRowsAndADeposedDriverAddsItsOwn() throws Exception {
    List<String> roots = roots("stock");
    try (Driver first = new Driver(Driver.CLUSTER)) {
      first.submit(Map.of()).succeeds();
      for (String root : roots) {
        first.write(Write.of("append", root + "/half", rows(0)), HOLD, 4).reachesGate();
        Await.until("half of the commits", () -> committedByStock(root + "/half") == 4);
      }
      first.process.kill();
    }
    try (Driver second = new Driver(Driver.CLUSTER); Driver third = new Driver(Spark.LOCAL)) {
      second.submit(Map.of()).succeeds();
      for (String root : roots) {
        second.write(Write.of("errorifexists", root + "/half", rows(0))).fails("PATH_ALREADY_EXISTS");
        Write write = Write.of("append", root + "/half", rows(0));
        assertEquals(8, second.write(write).succeeds().computed().size());
        assertEquals(1200, second.sql(write.output()).size());
      }

      Write write = Write.of("overwrite", roots.get(0) + "/deposed", rows(0));
      Call old = second.write(write, HOLD, 4).reachesGate();
      Await.until("half of the commits", () -> committedByStock(write.path()) == 4);
      second.process.pause();
      third.submit(Map.of()).succeeds();
      third.write(write).succeeds();
      second.process.resume();
      old.open().succeeds();
      assertEquals(1200, third.sql(write.output()).size());
    }
  }

  private static long committedByStock(String output) throws IOException {
    return Arrays.stream(list(output + "/_temporary/0")).filter(task -> task.getPath().getName().startsWith("task")).count();
  }

  /** Spark speculates only on another host, so this needs workers with two names. */
  @Test
  @Tag("slow")
  void aSpeculativeAttemptWinsAlone() throws Exception {
    int port = GavelCluster.freePorts(4);
    String master = "spark://127.0.0.1:" + port;
    try (var boss = Spark.java("org.apache.spark.deploy.master.Master", Map.of(), Map.of(),
            "--host", "127.0.0.1", "--port", "" + port, "--webui-port", "" + (port + 1));
        var one = worker("127.0.0.1", port + 2, master);
        var two = worker("localhost", port + 3, master);
        Driver driver = new Driver(master)) {
      driver.submit(gavel.settings("speculation"), "spark.speculation", "true", "spark.cores.max", "2",
          "spark.speculation.efficiency.enabled", "false").succeeds();
      Write write = Write.of("append", roots("speculation").get(0) + "/out", rows(0));
      driver.write(write, HOLD_FIRST_ATTEMPT, 7).reachesGate().succeeds().open();
      driver.process.awaitOutput("TaskKilled");
      driver.assertHolds(write, rows(0));

      String root = roots("speculation").get(1);
      driver.sql("SET " + ShuffleDirectory.KEY + "=" + root + "/saved");
      assertEquals(9, driver.write(shuffled(root), HOLD_FIRST_ATTEMPT, "scan", 7).reachesGate().succeeds().open().mapTasks());
      assertEachIdOnce(driver, shuffled(root));
    }
  }

  private static Child worker(String host, int uiPort, String master) throws IOException {
    return Spark.java("org.apache.spark.deploy.worker.Worker", Map.of(), Map.of("SPARK_LOCAL_HOSTNAME", host),
        "--host", host, "--cores", "1", "--memory", "1g", "--webui-port", "" + uiPort, master);
  }

  private static void put(String file, String content) throws IOException {
    try (var out = new Path(file).getFileSystem(HADOOP).create(new Path(file), (short) 1)) {
      out.writeBytes(content);
    }
  }

  private static FileStatus[] list(String directory) throws IOException {
    Path path = new Path(directory);
    return (directory.startsWith("file:") ? FileSystem.getLocal(HADOOP).getRaw() : path.getFileSystem(HADOOP))
        .listStatus(path);
  }

  /** Each name under the directory, with its size and time. */
  private static Map<String, String> tree(String directory) throws IOException {
    Map<String, String> tree = new TreeMap<>();
    for (FileStatus file : list(directory)) {
      String name = file.getPath().getName();
      tree.put(name, file.getLen() + " " + file.getModificationTime());
      if (file.isDirectory()) {
        tree(directory + "/" + name).forEach((child, state) -> tree.put(name + "/" + child, state));
      }
    }
    return tree;
  }
}
