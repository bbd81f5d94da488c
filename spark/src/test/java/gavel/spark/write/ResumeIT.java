package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.Action.FAIL_ONCE_AFTER_COMMIT;
import static gavel.spark.write.Gate.Action.FETCH_FAILURE_AFTER_COMMIT;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.write.Driver.Call;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** When an unfinished write's old output is kept though no shuffle is saved, and when it must not be. */
class ResumeIT extends OneJvm {
  private static final String CHANGED = "its plan, input files, partitioning or settings have changed";
  private static final String IDS = "range(0, 800, 1, 8)";
  private static final String COALESCE = "spark.sql.adaptive.coalescePartitions.enabled";

  /** Fails the write from its third partition on, and gives those that committed. */
  private Set<Integer> interrupt(Write write) throws Exception {
    driver.write(write, FAIL, 2).fails("stopped by the gate");
    Set<Integer> committed = new Progress(gavel, job).committed();
    assertFalse(committed.isEmpty());
    return committed;
  }

  private Write write(String name, String query) {
    return Write.of("append", path(name), query);
  }

  private void assertResumes(Write write, Set<Integer> committed) throws Exception {
    Call call = driver.write(write).succeeds().logs("Gavel resumes");
    assertTrue(Collections.disjoint(committed, call.computed()), committed + " and " + call.computed());
    driver.assertHolds(write, write.query());
  }

  private void assertRecomputes(Write write, Set<Integer> committed, String why) throws Exception {
    Call call = driver.write(write).succeeds().logs("Gavel recomputes all", why);
    assertTrue(call.computed().containsAll(committed));
  }

  @Test
  @Tag("sample")
  void writesWhoseTasksShareTheSameInputResume() throws Exception {
    Write input = write("input", rows(0)).as("parquet").partitioned();
    driver.write(input).succeeds();
    driver.sql("SET " + COALESCE + "=false");
    String files = "parquet.`" + input.path() + "`";
    List<Write> writes = List.of(
        write("scan", "SELECT id, sha2(concat('x', id), 256) AS text FROM " + files + " WHERE id > 5 AND p IN (0, 1)"),
        write("group", "SELECT id % 50 AS a, count(*) AS b, sum(id) AS c FROM range(800) GROUP BY 1"),
        write("sorted", "SELECT /*+ MERGE(b) */ a.id, b.p FROM range(700) a LEFT JOIN " + files + " b ON a.id = b.id"),
        write("broadcast", "SELECT a.id, b.p FROM (" + rows(0) + ") a JOIN VALUES (0, 5), (1, 6) b(k, p) ON a.p = b.k"),
        write("like", "SELECT id, md5(string(id)) LIKE '%a%b%' x FROM " + IDS),
        write("empty", "SELECT a.id FROM " + IDS + " a LEFT JOIN (SELECT id FROM range(9) WHERE id * id < 0) b USING (id)"),
        write("order", "SELECT id FROM " + IDS + " ORDER BY id DESC"),
        write("robin", "SELECT /*+ REPARTITION(8) */ id FROM (SELECT DISTINCT id div 2 id FROM " + IDS + ")"),
        write("window", "SELECT id, row_number() OVER (PARTITION BY id % 40 ORDER BY id) n FROM " + IDS),
        write("float", "SELECT id % 80 a, sum(id / 4d) b, first(id % 80) c FROM " + IDS + " GROUP BY 1"),
        write("subquery", "SELECT id, (SELECT max(id) FROM range(9)) most FROM " + IDS),
        write("seeded", "SELECT id, rand(7) x FROM " + IDS + " DISTRIBUTE BY x"));
    Map<Write, Set<Integer>> committed = new LinkedHashMap<>();
    driver.sql("SET spark.sql.files.minPartitionNum=8");
    for (Write write : writes) {
      committed.put(write, interrupt(write));
    }
    submit(COALESCE, "false", "spark.sql.files.minPartitionNum", "8", "spark.files", shippedFile());
    for (Write write : writes) {
      assertResumes(write, committed.get(write));
    }
  }

  @Test
  @Tag("sample")
  void writesAboveAShuffleThatMayVaryAreRecomputed() throws Exception {
    driver.sql("SET " + COALESCE + "=false");
    String shuffled = "(SELECT id FROM " + IDS + " DISTRIBUTE BY id % 40)";
    Map<Write, String> reasons = new LinkedHashMap<>();
    Map.of("rand(7)", "rand", "row_number() OVER (PARTITION BY id % 40 ORDER BY 1)", "Window",
        "aes_encrypt(string(id), repeat('k', 16))",
        "invoke", "monotonically_increasing_id()", "monotonically_increasing_id").forEach((value, why) ->
        reasons.put(write(why, "SELECT id FROM (SELECT id, " + value + " x FROM " + shuffled + " DISTRIBUTE BY x, id)"), why));
    reasons.put(write("float", "SELECT id FROM (SELECT id, sum(id / 7) x FROM " + shuffled + " GROUP BY id DISTRIBUTE BY x)"),
        "a floating-point sum");
    reasons.put(write("limit", "SELECT /*+ REPARTITION(4) */ id FROM (SELECT explode(array(id)) id FROM " + shuffled
        + " LIMIT 900)"), "Limit");
    Map<Write, Set<Integer>> committed = new LinkedHashMap<>();
    for (Write write : reasons.keySet()) {
      committed.put(write, interrupt(write));
    }
    submit(COALESCE, "false");
    for (Write write : reasons.keySet()) {
      assertRecomputes(write, committed.get(write), reasons.get(write) + " may give other rows");
      driver.assertHolds(write, "SELECT id FROM " + IDS);
    }
  }

  @Test
  void changedInputsOrPartitioningAreRecomputed() throws Exception {
    Write input = write("input", rows(0)).as("parquet");
    driver.write(input).succeeds();
    String[] settings = {"spark.sql.files.minPartitionNum", "4", COALESCE, "false"};
    submit(settings);
    Write added = write("added", input.output());
    Write joined = write("join",
        "SELECT /*+ BROADCAST(b) */ a.id FROM range(0, 900, 1, 8) a LEFT ANTI JOIN range(5) b USING (id)");
    Write option = write("option", rows(0));
    Write sliced = write("sliced", "SELECT id FROM range(800)");
    Map<Write, Set<Integer>> committed = new LinkedHashMap<>();
    for (Write write : List.of(added, joined, option)) {
      committed.put(write, interrupt(write));
    }
    driver.sql("SET spark.sql.leafNodeDefaultParallelism=8");
    committed.put(sliced, interrupt(sliced));

    submit(settings);
    Path one = dataFiles(Path.of(input.path())).get(0);
    Files.copy(one, one.resolveSibling("added.parquet"));
    assertRecomputes(added, committed.get(added), CHANGED);
    driver.assertHolds(added, input.output());
    Write semi = write("join", joined.query().replace("ANTI", "SEMI"));
    driver.write(semi).succeeds().logs(CHANGED);
    driver.assertHolds(semi, semi.query());
    assertRecomputes(option.option("compression", "gzip"), committed.get(option), CHANGED);
    driver.sql("SET spark.sql.leafNodeDefaultParallelism=5");
    assertRecomputes(sliced, committed.get(sliced), CHANGED);
    driver.assertHolds(sliced, sliced.query());
  }

  @Test
  void userFunctionsResumeOnlyIfUnchanged() throws Exception {
    record Case(String name, String version, boolean deterministic, String nextVersion, long nextPlus, String why) {}
    for (Case test : List.of(
        new Case("same", "1", true, "1", 1, null),
        new Case("closure", "1", true, "1", 2, CHANGED),
        new Case("version", "1", true, "2", 1, CHANGED),
        new Case("unvouched", "", true, "", 1, null),
        new Case("unvouchedClosure", "", true, "", 2, CHANGED),
        new Case("random", "1", false, "1", 1, null))) {
      Write write = write(test.name, "SELECT plus(id) AS id FROM range(0, 800, 1, 4)");
      driver.sql("SET spark.gavel.codeVersion=" + test.version);
      driver.udf(1, test.deterministic);
      Set<Integer> committed = interrupt(write);
      driver.sql("SET spark.gavel.codeVersion=" + test.nextVersion);
      driver.udf(test.nextPlus, test.deterministic);
      if (test.why == null) {
        assertResumes(write, committed);
      } else {
        assertRecomputes(write, committed, test.why);
        driver.assertHolds(write, write.query());
      }
    }
  }

  @Test
  void aWinnerWhoseFileIsGoneIsComputedAgain() throws Exception {
    Write write = write("out", rows(0));
    driver.write(write, FAIL, "Sealing").fails("stopped by the gate");
    Files.delete(dataFiles(root).stream().filter(file -> file.toString().contains("part-00005")).findAny().orElseThrow());
    submit();
    assertEquals(Set.of(5), driver.write(write).succeeds().computed());
    driver.assertHolds(write, rows(0));
  }

  @Test
  void aTaskThatFailsAfterItsCommitLeavesOneCopy() throws Exception {
    Write write = write("out", rows(0));
    driver.write(write, FAIL_ONCE_AFTER_COMMIT, 3).succeeds().logs("Lost task 3.0");
    driver.assertHolds(write, rows(0));
  }

  @Test
  @Tag("sample")
  void aWinnerFromAnAbandonedStageAttemptIsNotMixedIn() throws Exception {
    Write write = write("out", "SELECT id FROM range(800) DISTRIBUTE BY " + Interruptions.RANDOM);
    driver.sql("SET " + COALESCE + "=false");
    driver.write(write, FETCH_FAILURE_AFTER_COMMIT, 0).succeeds().logs("a part must be redone");
    driver.assertHolds(write, write.query());
  }

  private static List<Path> dataFiles(Path directory) throws Exception {
    try (Stream<Path> files = Files.walk(directory)) {
      return files.filter(file -> file.getFileName().toString().startsWith("part-")).toList();
    }
  }
}
