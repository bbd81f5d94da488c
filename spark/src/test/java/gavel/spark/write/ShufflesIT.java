package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.filter;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.stage.Stage;
import gavel.spark.write.Driver.Call;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.commons.lang3.ArrayUtils;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** What resumes when shuffles are saved, what is said of the rest, and when the files go. */
class ShufflesIT extends Interruptions {
  private static final String GROUPS = "SELECT id % 50 k, count(*) n FROM " + IDS + " WHERE " + filter("scan") + " GROUP BY 1";
  private static final String[] SMALL_THRESHOLDS = {
      "spark.sql.optimizer.runtime.bloomFilter.applicationSideScanSizeThreshold", "0",
      "spark.sql.adaptive.advisoryPartitionSizeInBytes", "1k", "spark.sql.adaptive.skewJoin.skewedPartitionFactor", "1",
      "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes", "1k"};

  @Test
  @Tag("sample")
  void queriesOfEveryShapeKeepAllTheirTasks() throws Exception {
    String rows = "(SELECT id, id % 10 k, md5(string(id)) s FROM " + IDS + ")";
    List<String> queries = List.of(
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY id % 3) r, lag(s, 1, '') OVER (PARTITION BY s ORDER BY id) t FROM "
            + rows,
        "SELECT first(s) a, sum(id / 4d) b, size(collect_list(k)) c, median(id) d FROM " + rows + " GROUP BY id",
        "SELECT /*+ REPARTITION(5) */ from_json(to_json(struct(id, map(s, k) m)), 'id LONG').id, s LIKE '%a%b%' t FROM " + rows,
        "SELECT /*+ REPARTITION(4) */ * FROM (SELECT id % 2 a FROM " + rows + " ORDER BY 1 LIMIT 500)",
        "SELECT a.id, aggregate(transform(array(a.k, b.k), x -> x + 1), 0L, (y, z) -> y + z) t FROM " + rows + " a JOIN " + rows
            + " b ON a.s = b.s",
        "SELECT a.id FROM " + rows + " a JOIN (SELECT * FROM " + rows + " WHERE id % 3 = 0) b ON a.s = b.s",
        "SELECT a.id, a.s FROM " + rows + " a JOIN range(0, 800, 1, 2) b ON if(a.k < 9, 0, a.id) = b.id",
        "SELECT id FROM " + rows + " WHERE k IN (SELECT id FROM range(5)) AND id > (SELECT avg(id) FROM range(9)) ORDER BY s",
        "SELECT id, (SELECT sum(id) FROM " + rows + " WHERE k = (SELECT max(k) FROM " + rows + ")) t, (SELECT min(s) FROM " + rows
            + ") u FROM " + IDS,
        "SELECT /*+ BROADCAST(b) */ nvl(a.id, -1) a, nvl(b.id, -1) b FROM " + IDS + " a FULL JOIN range(-3, 3) b ON a.id < b.id",
        "SELECT k, nvl(s, '') m, count(DISTINCT id) n FROM " + rows + " GROUP BY k, ROLLUP(s) UNION ALL SELECT 1, '', 1",
        "SELECT a.id FROM " + rows + " a LEFT JOIN (SELECT id + 1 id FROM range(9) WHERE id * id < 0) b USING (id) ORDER BY s");
    List<Write> writes = IntStream.range(0, queries.size()).mapToObj(i -> Write.of("append", path("out" + i), queries.get(i)))
        .collect(Collectors.toCollection(ArrayList::new));
    Write typed = program("typed");
    writes.add(typed);
    writes.add(Write.of("append", path("sample"), "unseededSample").as(Programs.FORMAT));
    submit(SMALL_THRESHOLDS);
    for (Write write : writes) {
      driver.sql("SET spark.gavel.codeVersion=" + (write == typed ? "1" : ""));
      driver.write(write, FAIL, 2).fails("stopped by the gate");
    }
    submit(ArrayUtils.addAll(SMALL_THRESHOLDS, "spark.files", shippedFile()));
    for (Write write : writes) {
      driver.sql("SET spark.gavel.codeVersion=" + (write == typed ? "1" : ""));
      int before = progress().committedTasks();
      Call call = driver.write(write).succeeds().logs("Gavel resumes");
      assertEquals(before - progress().committedTasks(), call.kept(), write.query());
      if (!write.format().equals(Programs.FORMAT)) {
        driver.assertHolds(write, write.query());
      }
    }
    assertEachIdOnce();
    assertEquals(List.of(), savedFiles());
  }

  @Test
  @Tag("sample")
  void twoDeathsRepeatNoTask() throws Exception {
    Write write = write(GROUPS);
    driver.write(write, FAIL, "scan", 2).fails("stopped by the gate");
    submit();
    int committed = progress().committedTasks();
    assertEquals(4 - committed, interrupt(write).mapTasks());
    assertEquals(0, assertKeepsAll(write).logs("4 of 4 map tasks were kept").mapTasks());
    driver.assertHolds(write, GROUPS);
  }

  @Test
  @Tag("sample")
  void writesToTablesReplayTheirClockAndSeeds() throws Exception {
    String rows = "WITH t AS (SELECT id, now() at, uuid() key FROM " + IDS + ") SELECT id, at, key, int(id % 2) p "
        + "FROM t ORDER BY key";
    String options = " USING parquet PARTITIONED BY (p) LOCATION '" + path("table") + "'";
    for (String statement : List.of("CREATE TABLE stamped" + options + " AS " + rows,
        "INSERT OVERWRITE stamped PARTITION (p = 7) SELECT id, at, key FROM (" + rows + ") DISTRIBUTE BY key")) {
      Write write = Write.of("append", path("table"), statement).as("sql");
      interrupt(write, Driver.KEEP_TABLES, "");
      assertKeepsAll(write).logs("with the clock that it began with");
      submit(Driver.KEEP_TABLES, "");
    }
    assertEquals(List.of("[1600,1600,2]"), driver.sql("SELECT count(*), count(DISTINCT key), count(DISTINCT at) FROM stamped"));
    driver.sql("DROP TABLE stamped");
  }

  @Test
  void theClockIsNotReplayedIfThatIsTurnedOff() throws Exception {
    Write write = write("SELECT id, now() v FROM " + IDS);
    interrupt(write, "spark.gavel.replayClock", "false");
    assertEquals(0, driver.write(write).succeeds().kept());
  }

  @Test
  void afterASecondDamagedFileTheWriteRunsWithNoneSaved() throws Exception {
    Write write = write("SELECT /*+ REPARTITION(4) */ id, sha2(string(id), 512) v FROM " + IDS);
    driver.write(write, FAIL, 0).fails("stopped by the gate");
    submit();
    for (Path file : savedFiles()) {
      byte[] bytes = Files.readAllBytes(file);
      bytes[bytes.length - 1] ^= 1; // Past the index, so that only a reader finds it.
      Files.write(file, bytes);
    }
    driver.write(write).succeeds().logs("with what it can keep").logs("saves no shuffle");
    assertEachIdOnce();
    assertEquals(List.of(), savedFiles());
  }

  @Test
  void theNextDriverDeletesWhatAPublishedWriteLeft() throws Exception {
    driver.write(write(GROUPS), FAIL, "Moving part-00002").fails("stopped by the gate");
    assertFalse(savedFiles().isEmpty());
    String tag = root.resolve("shuffles").toFile().list()[0].substring(".gavel-shuffles-".length());
    assertOwnerRecord("shuffles/.gavel-shuffles-", tag, null);
    assertOwnerRecord(".gavel-", tag, "out");
    submit(ShuffleDirectory.KEY, "");
    assertArrayEquals(new String[0], root.resolve("shuffles").toFile().list());
    assertEquals(List.of(), progress().stages(".*", true));
  }

  @Test
  void everyObstacleIsNamedBeforeATaskRuns() throws Exception {
    driver.viewOfRdd("SELECT id FROM " + IDS);
    driver.sql("CACHE TABLE cached AS SELECT id FROM range(5)");
    Write write = write("SELECT id, now() FROM rdd WHERE " + filter("scan") + " UNION SELECT id, now() FROM cached");
    driver.write(write, FAIL, "scan", 0).fails("stopped by the gate").logs("could not resume all", "no version (Scan ExistingRDD",
        "it reads a cache", "its clock and seeds are not replayed");
  }

  @Test
  void aSettingThatCannotWorkIsRefused() throws Exception {
    Map<String, String> errors = Map.of("shuffles", "must be an absolute path",
        path("out/shuffles"), "must be outside the output",
        Files.createFile(root.resolve("file")).toString(), "cannot be used");
    for (Map.Entry<String, String> error : errors.entrySet()) {
      driver.sql("SET " + ShuffleDirectory.KEY + "=" + error.getKey());
      driver.write(write(GROUPS)).fails(error.getValue());
      assertFalse(Files.exists(root.resolve("out")));
    }
  }

  /** Reads the owner record as "gavel clean" does. */
  private void assertOwnerRecord(String prefix, String tag, String output) throws Exception {
    JsonNode owner = new ObjectMapper().readTree(root.resolve(prefix + tag + "/_owner").toFile());
    JsonNode writer = owner.path("writer");
    assertEquals(tag, Stage.tag(writer.path("cluster").asText(), writer.path("runId").asLong(), writer.path("stage").asText()));
    assertEquals(output, owner.path("output").textValue());
  }
}
