package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.Action.HOLD;
import static gavel.spark.write.Story.few;
import static gavel.spark.write.Story.statement;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import gavel.spark.client.Client;
import gavel.spark.harness.GavelCluster;
import gavel.spark.write.Driver.Call;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Every kind of write, and what a resubmitted application does about those that finished. */
class WritesIT extends OneJvm {
  private static final String SKIPS = "Gavel skips";

  @Test
  @Tag("sample")
  void everyKindOfWriteEndsAsInStockSpark() throws Exception {
    submit("spark.sql.warehouse.dir", path("gavel/warehouse"));
    int logStart = driver.process.output().length();
    List<Object> covered = Story.tell(driver, path("gavel"), () -> names(root.resolve("gavel")), true);
    assertFalse(driver.process.output().substring(logStart).contains("does not cover"));
    driver.submit(Map.of(), "spark.sql.warehouse.dir", path("stock/warehouse")).succeeds();
    assertEquals(Story.tell(driver, path("stock"), () -> names(root.resolve("stock")), true), covered);
  }

  private static List<String> names(Path base) throws Exception {
    try (Stream<Path> files = Files.walk(base)) {
      return files.map(file -> base.relativize(file).toString()).map(Story::withoutIds)
          .filter(name -> !name.endsWith("._SUCCESS.crc") && !name.contains(".gavel-log-")).sorted().toList();
    }
  }

  @Test
  @Tag("sample")
  void aResubmittedApplicationSkipsFinishedWritesAndGoesOn() throws Exception {
    Write append = Write.of("append", path("a"), few(0));
    Write timed = Write.of("append", path("t"), "SELECT /*+ REPARTITION(2, id) */ id, rand(), now() FROM range(9)");
    List<Write> finished = List.of(append, append, timed,
        Write.of("errorifexists", path("e"), few(0)),
        Write.of("append", path("o"), few(0)).partitioned(),
        Write.of("overwrite", path("o"), few(20, "id % 3 = 1")).dynamic(),
        Write.of("append", path("s"), few(0)),
        Write.of("overwrite", path("s"), few(20)));
    for (Write write : finished) {
      driver.write(write).succeeds();
    }
    List<String> before = names(root);
    submit();
    for (Write write : finished) {
      assertEquals(Set.of(), driver.write(write).succeeds().logs(SKIPS).computed());
    }
    assertEquals(before, names(root));
    driver.write(append).succeeds();
    driver.assertHolds(append, few(0), few(0), few(0));

    gavel.client().call("FinishJob", Client.object().put("job", job).put("outcome", "OUTCOME_SUCCEEDED")
        .put("epoch", new Progress(gavel, job).describe().path("epoch").asLong()));
    submit();
    driver.write(append).succeeds().logs(SKIPS);
    driver.write(Write.of("append", path("late"), few(0))).fails("has finished");
  }

  @Test
  void aWriteThatMayOrMayNotBeAFinishedOneIsLeftToTheUser() throws Exception {
    Write monday = Write.of("append", path("out"), few(0, "1 = 1"));
    Write tuesday = Write.of("append", path("out"), few(0, "2 = 2"));
    driver.write(monday).succeeds();
    submit();
    driver.write(tuesday).fails("spark.gavel.onChangedWrite");
    driver.sql("SET spark.gavel.onChangedWrite=skip");
    driver.write(tuesday).succeeds();
    driver.assertHolds(monday, few(0));
    submit("spark.gavel.onChangedWrite", "run");
    driver.write(tuesday).succeeds();
    driver.write(monday).succeeds();
    driver.assertHolds(monday, few(0), few(0));
  }

  @Test
  void aFinishedWriteWhoseOutputIsGoneIsNeverSkippedInSilence() throws Exception {
    Write overwrite = Write.of("overwrite", path("o"), few(0));
    Write replaced = Write.of("overwrite", path("r"), few(0));
    Write append = Write.of("append", path("a"), few(0)).partitioned();
    Write table = Write.of("overwrite", "t", few(0));
    submit("spark.sql.warehouse.dir", path("warehouse"));
    for (Write write : List.of(overwrite, replaced, append, table)) {
      driver.write(write).succeeds();
    }
    driver.submit(gavel.settings(job + "-later")).succeeds();
    driver.write(Write.of("overwrite", path("r"), few(20))).succeeds();

    submit("spark.sql.warehouse.dir", path("warehouse"));
    FileUtils.deleteDirectory(root.resolve("o").toFile());
    driver.write(overwrite).succeeds().logs("Gavel repeats");
    driver.assertHolds(overwrite, few(0));
    driver.write(replaced).succeeds().logs("Gavel repeats");
    driver.assertHolds(replaced, few(0));
    // This catalog has forgotten the table, whose files are still there.
    driver.write(table).succeeds().logs(SKIPS);
    assertEquals(driver.sql(few(0)), driver.sql("SELECT * FROM t"));

    FileUtils.deleteDirectory(root.resolve("a/p=1").toFile());
    driver.write(append).fails("only 4 of its 6 files");
    driver.sql("SET spark.gavel.onMissingOutput=run");
    driver.write(append).succeeds();
    submit();
    driver.write(append).succeeds().logs(SKIPS);
    driver.assertHolds(append, few(0));
    FileUtils.deleteDirectory(root.resolve("a").toFile());
    submit();
    driver.write(append).succeeds().logs("its output has been deleted");
    driver.assertHolds(append, few(0));
  }

  @Test
  @Tag("sample")
  void aSkippedOrResumedWriteReportsWhatAWholeOneDoes() throws Exception {
    String[] settings = {"spark.sql.adaptive.coalescePartitions.enabled", "false"};
    String grouped = "SELECT id, CAST(count(*) AS INT) AS p FROM (SELECT id % 800 AS id FROM range(1600)) GROUP BY id";
    Write whole = Write.of("append", path("whole"), grouped).partitioned();
    Write resumed = Write.of("append", path("resumed"), grouped).partitioned();
    submit(settings);
    driver.write(whole).succeeds();
    List<String> metrics = driver.metricsOfLastWrite();
    assertTrue(metrics.containsAll(List.of("number of output rows Some(800)", "number of written files Some(4)")), "" + metrics);
    driver.write(resumed, FAIL, 2).fails("stopped by the gate");
    submit(settings);
    driver.write(whole).succeeds().logs(SKIPS);
    assertEquals(metrics, driver.metricsOfLastWrite());
    driver.write(resumed).succeeds().logs("Gavel resumes");
    assertEquals(metrics, driver.metricsOfLastWrite());
  }

  @Test
  void textAndAvroAreResumedAndSkipped() throws Exception {
    for (String format : List.of("text", "avro")) {
      Write write = Write.of("append", path(format), "SELECT CAST(id AS STRING) AS value FROM range(0, 80, 1, 8)").as(format);
      driver.write(write, FAIL, 4).fails("stopped by the gate");
      submit();
      assertFalse(driver.write(write).succeeds().logs("Gavel resumes").computed().contains(0));
      submit();
      driver.write(write).succeeds().logs(SKIPS);
      driver.assertHolds(write, write.query());
    }
  }

  @Test
  @Tag("sample")
  void aTableWhoseCreationWasCutShortIsCreatedOnce() throws Exception {
    String[] settings = {"spark.sql.warehouse.dir", path("warehouse"), Driver.KEEP_TABLES, ""};
    submit(settings[0], settings[1]);
    List<Write> creations = List.of(
        statement(path("warehouse/t1"), "CREATE TABLE t1 USING json PARTITIONED BY (p) AS " + few(0)),
        statement(path("t2"), "CREATE TABLE t2 USING json LOCATION '" + path("t2") + "' AS " + few(0)));
    for (Write create : creations) {
      driver.write(create, FAIL, "Moving part-00001").fails("stopped by the gate");
    }
    for (int run = 0; run < 2; run++) {
      submit(settings);
      for (int i = 0; i < creations.size(); i++) {
        assertEquals(Set.of(), driver.write(creations.get(i)).succeeds().logs(SKIPS).computed());
        assertEquals(driver.sql(few(0)), driver.sql("SELECT * FROM t" + (i + 1)));
        driver.write(creations.get(i)).fails("ALREADY_EXISTS");
      }
    }
    driver.sql("DROP TABLE t1");
    assertFalse(Files.exists(root.resolve("warehouse/t1")), "the table is still a managed one");
  }

  @Test
  void anEmptyOverwriteIsRepeatedAfterTheWriteThatItReplaced() throws Exception {
    for (int run = 0; run < 2; run++) {
      submit();
      FileUtils.deleteDirectory(root.resolve("out").toFile());
      driver.write(Write.of("overwrite", path("out"), few(0)).partitioned()).succeeds();
      driver.write(Write.of("overwrite", path("out"), few(0, "false")).partitioned()).succeeds();
      assertEquals(List.of("", "out", "out/_SUCCESS"), names(root));
    }
  }

  @Test
  void anOutputOnAnotherDeviceIsLeftToStock() throws Exception {
    Path memory = Path.of("/dev/shm");
    assumeTrue(Files.isWritable(memory) && !Files.getFileStore(memory).equals(Files.getFileStore(root)));
    Path elsewhere = Files.createTempDirectory(memory, "gavel");
    try {
      Write write = Write.of("append", Files.createSymbolicLink(root.resolve("out"), elsewhere).toString(), few(0));
      driver.write(write).succeeds().logs("Gavel does not cover");
      driver.assertHolds(write, few(0));
    } finally {
      FileUtils.deleteDirectory(elsewhere.toFile());
    }
  }

  @Test
  void theCatalogCatchesUpAndALateDropHidesNoRows() throws Exception {
    driver.sql("CREATE TABLE t (id LONG, p INT) USING json PARTITIONED BY (p) LOCATION '" + path("t") + "'");
    Write insert = statement(path("t"), "INSERT INTO t " + few(0));
    driver.write(insert, FAIL, "Moving part-00001").fails("stopped by the gate");
    assertEquals(List.of(), driver.sql("SHOW PARTITIONS t"));
    assertEquals(Set.of(), driver.write(insert).succeeds().logs(SKIPS).computed());
    assertEquals(driver.sql(few(0)), driver.sql("SELECT * FROM t"));

    Call late = driver.write(statement(path("t"), "INSERT OVERWRITE t VALUES (1, 0)"), HOLD, "Dropping").reachesGate();
    driver.sql("INSERT INTO t VALUES (2, 1)");
    late.open().succeeds();
    assertEquals(List.of("[1,0]", "[2,1]"), driver.sql("SELECT * FROM t"));
    assertEquals(List.of("[p=0]", "[p=1]"), driver.sql("SHOW PARTITIONS t"));
  }

  @Test
  @Tag("sample")
  void rddSavesCommitThroughGavelAndStartFromScratch() throws Exception {
    for (String api : List.of("rdd", "rdd-new-api")) {
      Write save = Write.of("", path(api), rows(0)).as(api);
      driver.write(save, FAIL, 4).fails("stopped by the gate");
      assertTrue(new Progress(gavel, job).committed().contains(0));
      assertFalse(Files.exists(Path.of(save.path())));
      assertEquals(8, driver.write(save).succeeds().computed().size());
      driver.assertHolds(save.as("json"), rows(0));
    }
  }

  @Test
  @Tag("sample")
  void otherWritesSaySoAndRunAsStock() throws Exception {
    String uncovered = "Gavel does not cover";
    driver.write(Write.of("append", path("connector"), few(0)).as("noop")).succeeds().logs(uncovered + " the write to noop");
    driver.sql("CREATE TABLE t (id LONG, p INT) USING json PARTITIONED BY (p) LOCATION '" + path("t") + "'");
    driver.sql("ALTER TABLE t ADD PARTITION (p = 1) LOCATION '" + path("elsewhere") + "'");
    driver.write(statement("t", "INSERT OVERWRITE t PARTITION (p = 1) SELECT 5")).succeeds().logs(uncovered);
    assertEquals(List.of("[5]"), driver.sql("SELECT * FROM json.`" + path("elsewhere") + "`"));
    driver.write(Write.of("append", path("stream"), "").as("stream")).succeeds().logs(uncovered);
    driver.sql("SET spark.sql.optimizer.plannedWrite.enabled=false");
    Write unplanned = Write.of("append", path("unplanned"), few(0)).partitioned();
    driver.write(unplanned).succeeds().logs(uncovered);
    driver.assertHolds(unplanned, few(0));
    submit("spark.gavel.schemes", "hdfs");
    driver.write(Write.of("append", path("scheme"), few(0))).succeeds().logs(uncovered);
    assertEquals(0, new Progress(gavel, job).describe().path("stages").asInt());
  }

  @Test
  void withoutGavelTasksFailAndNothingIsPublished() throws Exception {
    Write write = Write.of("append", path("out"), few(0));
    Call call;
    try (GavelCluster doomed = new GavelCluster()) {
      driver.submit(doomed.settings(job), "spark.gavel.timeout", "1s").succeeds();
      call = driver.write(write, HOLD, 0).reachesGate();
    }
    call.open().fails("Gavel could not be reached");
    assertFalse(Files.exists(Path.of(write.path())));
    assertTrue(names(root).stream().anyMatch(name -> name.contains("part-")), "files are kept once Commit is sent");
  }
}
