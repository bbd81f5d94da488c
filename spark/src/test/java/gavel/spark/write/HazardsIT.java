package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.Action.FAIL_ONCE_AFTER_COMMIT;
import static gavel.spark.write.Gate.Action.FORGET_MAP_OUTPUTS;
import static gavel.spark.write.Gate.Action.HOLD;
import static gavel.spark.write.Gate.Action.HOLD_THEN_FAIL_WRITE;
import static gavel.spark.write.Gate.filter;
import static org.junit.jupiter.api.Assertions.assertEquals;

import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.write.Driver.Call;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Ways in which the tasks of two drivers could fail to fit together. {@link GuardsIT} shows that each case can fail. */
class HazardsIT extends Interruptions {
  private static final String RANDOM_KEYS = "SELECT /*+ REPARTITION(4, v) */ * FROM (SELECT id, " + RANDOM + " v FROM " + IDS
      + " WHERE " + filter("scan") + ")";
  private static final String RANDOM_BROADCAST = "SELECT /*+ BROADCAST(b) */ a.id, v FROM " + IDS
      + " a JOIN (SELECT id, " + RANDOM
      + " v FROM range(0, 2, 1, 1)) b ON a.id % 2 = b.id";
  /** Each of two map tasks feeds its own reducers. */
  private static final String OWN_REDUCERS =
      "SELECT /*+ REPARTITION(24, k) */ * FROM (SELECT id, id div 100 k FROM range(0, 800, 1, 2))";
  private static final String RANDOM_SUBQUERY = "SELECT id, (SELECT " + RANDOM + " FROM range(0, 1, 1, 1)) v FROM " + IDS;

  @Test
  @Tag("sample")
  void statistics() throws Exception {
    Write write = write("SELECT id div 2 id, count(*) v FROM range(0, 1600, 1, 4) GROUP BY 1 ORDER BY 1");
    interrupt(write);
    assertKeepsAll(write);
    assertEachIdOnce();
  }

  /** Leaves a sort with half of its map outputs. */
  private Write interruptSort() throws Exception {
    Write write = write("SELECT id, " + RANDOM + " v FROM " + IDS + " ORDER BY v");
    interrupt(write);
    for (Path file : savedFiles().subList(0, 2)) {
      Files.delete(file);
    }
    return write;
  }

  private void assertSorted() throws Exception {
    assertEachIdOnce();
    assertEquals(List.of("[0]"), driver.sql("SELECT count_if(before > least) FROM (SELECT least, lag(most) OVER (ORDER BY file) "
        + "before FROM (SELECT _metadata.file_name file, min(v) least, max(v) most FROM json.`" + path("out")
        + "` GROUP BY 1))"));
  }

  @Test
  @Tag("sample")
  void rangeBounds() throws Exception {
    assertEquals(2, driver.write(interruptSort()).succeeds().kept());
    assertSorted();
  }

  @Test
  void rangeBoundsThatWereLost() throws Exception {
    Write write = interruptSort();
    progress().loseNotes();
    driver.write(write).succeeds();
    assertSorted();
  }

  @Test
  @Tag("sample")
  void broadcast() throws Exception {
    interrupt(write(RANDOM_BROADCAST));
    assertKeepsAll(write(RANDOM_BROADCAST));
    assertEquals("[800,2]", select("count(*), count(DISTINCT v)"));
  }

  @Test
  void broadcastThatWasLost() throws Exception {
    assertValuesWithoutNotes(write(RANDOM_BROADCAST), 2);
  }

  @Test
  @Tag("sample")
  void subquery() throws Exception {
    interrupt(write(RANDOM_SUBQUERY));
    assertKeepsAll(write(RANDOM_SUBQUERY));
    assertEquals("[800,1]", select("count(*), count(DISTINCT v)"));
  }

  @Test
  void subqueryThatWasLost() throws Exception {
    assertValuesWithoutNotes(write(RANDOM_SUBQUERY), 1);
  }

  private void assertValuesWithoutNotes(Write write, int values) throws Exception {
    interrupt(write);
    progress().loseNotes();
    driver.write(write).succeeds();
    assertEquals("[800," + values + "]", select("count(*), count(DISTINCT v)"));
  }

  @Test
  void missingOutput() throws Exception {
    interrupt(write(RANDOM_KEYS));
    Files.delete(savedFiles().get(0));
    Call call = driver.write(write(RANDOM_KEYS)).succeeds();
    assertEachIdOnce();
    assertEquals(1, call.mapTasks());
  }

  /** Without compression, nothing but Gavel's checksum would notice. */
  @Test
  @Tag("sample")
  void damagedOutput() throws Exception {
    submit("spark.shuffle.compress", "false");
    Write write = write(RANDOM_KEYS.replace(RANDOM + " v", RANDOM + " v, repeat('a', 100) text"));
    driver.write(write, FAIL, 0).fails("stopped by the gate");
    submit("spark.shuffle.compress", "false");
    Path file = savedFiles().get(0);
    String bytes = Files.readString(file, StandardCharsets.ISO_8859_1);
    int late = bytes.indexOf("aaaaaaaa", bytes.length() / 2);
    Files.writeString(file, bytes.substring(0, late) + "b" + bytes.substring(late + 1), StandardCharsets.ISO_8859_1);
    Call call = driver.write(write).succeeds();
    assertEquals("[1]", select("count(DISTINCT text)"));
    assertEachIdOnce();
    assertEquals(1, call.mapTasks());
  }

  @Test
  void outputsThatVanishWhileTheyAreRead() throws Exception {
    Write write = write(RANDOM_KEYS.replace("REPARTITION(4", "REPARTITION(8"));
    driver.write(write, FAIL, 0).fails("stopped by the gate");
    submit();
    Call call = driver.write(write, HOLD, 2).reachesGate();
    FileUtils.deleteDirectory(root.resolve("shuffles").toFile());
    call.open().succeeds().logs("with what it can keep");
    assertEachIdOnce();
  }

  @Test
  @Tag("sample")
  void outputsThatSparkForgets() throws Exception {
    Call call = driver.write(write(RANDOM_KEYS.replace("REPARTITION(4", "REPARTITION(8")), FORGET_MAP_OUTPUTS, 2).succeeds();
    assertEachIdOnce();
    assertEquals(4, call.mapTasks());
  }

  /** A function with an accumulator must run again, and its second output must not be used. */
  @Test
  void attemptThatLoses() throws Exception {
    Call call = driver.write(program("counted"), FAIL_ONCE_AFTER_COMMIT, "scan", 0).succeeds();
    assertEquals(5, call.mapTasks());
    assertEquals(List.of("800"), call.reply().rows());
    assertEquals("[0]", select("max(attempt)"));
  }

  /** Coalesce groups partitions by where their input is, which differs between drivers. */
  @Test
  void coalesce() throws Exception {
    Write write = write("SELECT /*+ COALESCE(4) */ * FROM (" + OWN_REDUCERS + ")");
    interrupt(write);
    Files.delete(savedFiles().get(0));
    interrupt(write);
    driver.write(write).succeeds();
    assertEachIdOnce();
  }

  @Test
  @Tag("sample")
  void seeds() throws Exception {
    interrupt(program("unitedSplit"));
    assertKeepsAll(program("unitedSplit"));
    assertEachIdOnce();
  }

  @Test
  void seedsThatWereLost() throws Exception {
    interrupt(program("unitedSplit"));
    progress().loseNotes();
    driver.write(program("unitedSplit")).succeeds();
    assertEachIdOnce();
  }

  @Test
  void seedOfALaterWrite() throws Exception {
    interrupt(program("splitWrittenInTurn"));
    assertKeepsAll(program("splitWrittenInTurn"));
    assertEachIdOnce();
  }

  @Test
  void seedOfAnEarlierAction() throws Exception {
    interrupt(program("keysCollectedFirst")).logs("it shares a random seed with an earlier query");
    assertEquals(driver.write(program("keysCollectedFirst")).succeeds().reply().rows(),
        driver.sql("SELECT v FROM json.`" + path("out") + "`"));
  }

  /** Seeds are not replayed beside a source with no version, so Spark draws one for the sample as it runs. */
  @Test
  void seedThatSparkHides() throws Exception {
    interrupt(program("sampleBesideAnRdd"));
    assertEquals(0, driver.write(program("sampleBesideAnRdd")).succeeds().kept());
  }

  @Test
  @Tag("sample")
  void clock() throws Exception {
    Write write = write("SELECT id, concat(now(), current_date(), localtimestamp(), (SELECT max(now()) FROM range(2))) v "
        + "FROM " + IDS);
    interrupt(write);
    assertKeepsAll(write);
    assertEquals("[800,1]", select("count(*), count(DISTINCT v)"));
  }

  @Test
  void clockOfTheSameDriver() throws Exception {
    Write write = write("SELECT id, unix_micros(now()) v FROM " + IDS);
    interrupt(write);
    driver.write(write, FAIL, 2).fails("stopped by the gate").logs("with the clock that it began with");
    long later = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    driver.write(write).succeeds();
    assertEquals("[800]", select("count_if(v >= " + later + ")"));
  }

  @Test
  void clockThatWasReadBefore() throws Exception {
    Write write = write("SELECT id, unix_micros(now()) v FROM " + IDS);
    interrupt(write);
    String before = driver.sql("SELECT unix_micros(now())").get(0).replaceAll("\\D", "");
    driver.write(write).succeeds();
    assertEquals("[800]", select("count_if(v >= " + before + ")"));
  }

  /** Both branches read one shuffle of partial aggregates, which is not saved. */
  @Test
  void groupsThatTwoTasksFinish() throws Exception {
    submit(ShuffleDirectory.KEY, "");
    String groups = "(SELECT id, first(v) v FROM (SELECT id div 2 id, id % 2 v FROM range(0, 1600, 1, 4)) GROUP BY id)";
    Write write = write("SELECT * FROM " + groups + " WHERE v = 0 UNION ALL SELECT * FROM " + groups + " WHERE v != 0");
    interrupt(write, ShuffleDirectory.KEY, "");
    assertEquals(0, driver.write(write).succeeds().kept());
    assertEachIdOnce();
  }

  /** Some tasks would wait for the executor, and the rest for the made-up host of saved outputs. */
  @Test
  @Tag("sample")
  void tasksThatWaitForAHost() throws Exception {
    Write write = write(OWN_REDUCERS);
    driver.write(write, FAIL, 0).fails("stopped by the gate");
    submit("spark.locality.wait", "1h");
    Files.delete(savedFiles().get(0));
    driver.write(write).succeeds();
    assertEachIdOnce();
  }

  /** Spark shuffles for a top-n with no exchange, so that shuffle is never saved. */
  @Test
  void topRowsThatTasksShare() throws Exception {
    Write write = write("SELECT id, v FROM " + IDS + " CROSS JOIN (SELECT " + RANDOM + " v FROM " + IDS + " ORDER BY v LIMIT 2)");
    interrupt(write);
    driver.write(write).succeeds();
    assertEquals("[1600,2]", select("count(*), count(DISTINCT v)"));
  }

  @Test
  void clockThatWouldHideNewRows() throws Exception {
    Path in = Files.createDirectory(root.resolve("in"));
    for (int id = 0; id < 4; id++) {
      Files.writeString(in.resolve(id + ".json"), "{\"id\":" + id + ",\"at\":\"2001-01-01\"}");
    }
    submit("spark.sql.files.minPartitionNum", "8");
    Write write = write("SELECT id FROM json.`" + in + "` WHERE timestamp(at) <= current_timestamp()");
    interrupt(write, "spark.sql.files.minPartitionNum", "8");
    Files.writeString(in.resolve("4.json"), "{\"id\":4,\"at\":\"" + Instant.now() + "\"}");
    driver.write(write).succeeds();
    assertEquals("[5]", select("count(*)"));
  }

  @Test
  @Tag("sample")
  void observation() throws Exception {
    Call first = interrupt(program("observed"));
    assertEquals(List.of("[800]"), driver.write(program("observed")).succeeds().reply().rows());
    first.logs("could not resume", "observe would miss");
  }

  @Test
  void accumulator() throws Exception {
    Call first = interrupt(program("counted"));
    assertEquals(List.of("800"), driver.write(program("counted")).succeeds().reply().rows());
    first.logs("could not resume", "adds to an accumulator");
  }

  @Test
  void cache() throws Exception {
    interrupt(program("cached"));
    driver.write(program("cached")).succeeds();
    assertEachIdOnce();
  }

  @Test
  @Tag("sample")
  void cacheThatOutlivesTheWrite() throws Exception {
    assertEquals(List.of("800"), driver.write(program("cached")).succeeds().reply().rows());
  }

  @Test
  void encryption() throws Exception {
    submit("spark.io.encryption.enabled", "true");
    Call first = interrupt(write(RANDOM_KEYS), "spark.io.encryption.enabled", "true");
    driver.write(write(RANDOM_KEYS)).succeeds();
    assertEachIdOnce();
    first.logs("could not resume", "its own key");
  }

  @Test
  void anotherCodec() throws Exception {
    interrupt(write(RANDOM_KEYS), "spark.io.compression.codec", "lzf");
    driver.write(write(RANDOM_KEYS)).succeeds();
    assertEachIdOnce();
  }

  /** The dimension picks other partitions of the facts, which have as many files, of the same sizes. */
  @Test
  void dynamicPruning() throws Exception {
    driver.write(Write.of("append", path("facts"), "SELECT id, int(id % 2) p FROM range(1000, 2600, 1, 4)").partitioned())
        .succeeds();
    Path dimension = Files.writeString(root.resolve("dimension.json"), "{\"p\":0,\"kind\":\"a\"}");
    String[] settings = {"spark.sql.files.minPartitionNum", "8", "spark.sql.optimizer.dynamicPartitionPruning.reuseBroadcastOnly",
        "false", "spark.sql.optimizer.dynamicPartitionPruning.fallbackFilterRatio", "100"};
    submit(settings);
    Write write = write("SELECT id FROM json.`" + path("facts") + "` f JOIN json.`" + dimension + "` d ON f.p = d.p "
        + "WHERE kind = 'a' DISTRIBUTE BY id");
    interrupt(write, settings);
    Files.writeString(dimension, "{\"p\":1,\"kind\":\"a\"}");
    driver.write(write).succeeds();
    assertEquals("[800,800]", select("count(*), count_if(id % 2 = 1)"));
  }

  @Test
  void stagesThatAreAlike() throws Exception {
    submit("spark.sql.exchange.reuse", "false");
    driver.write(write("(" + RANDOM_KEYS + ") UNION ALL (" + RANDOM_KEYS + ")")).succeeds();
    assertEquals("[1600]", select("count(DISTINCT v)"));
  }

  /**
   * The left side waits for a slow broadcast, and is then shuffled. But if the right side finishes first, as it does when its
   * outputs are kept, it is broadcast and the left is not shuffled at all.
   */
  private Write interruptAfterLeftSideFinishedFirst() throws Exception {
    Write write = write("SELECT a.id, v FROM (SELECT /*+ BROADCAST(s) */ l.id + s.id id FROM " + IDS + " l JOIN (SELECT id FROM "
        + "range(0, 50000000, 1, 1) WHERE id * id < 1) s ON l.id div 800 = s.id) a JOIN (SELECT id * 1 id, md5(string(id)) v "
        + "FROM range(0, 800, 1, 1) WHERE " + filter("right") + ") b ON a.id = b.id DISTRIBUTE BY v");
    submit("spark.sql.adaptive.autoBroadcastJoinThreshold", "10m");
    Call call = driver.write(write, HOLD_THEN_FAIL_WRITE, "right", 0).reachesGate();
    driver.process.await("the broadcast and the left side", () -> progress().notes() >= 2);
    call.open().fails("stopped by the gate");
    submit("spark.sql.adaptive.autoBroadcastJoinThreshold", "10m");
    return write;
  }

  @Test
  @Tag("sample")
  void orderOfStages() throws Exception {
    assertKeepsAll(interruptAfterLeftSideFinishedFirst());
    assertEachIdOnce();
  }

  @Test
  void orderOfAnotherPlan() throws Exception {
    Write write = interruptAfterLeftSideFinishedFirst();
    driver.sql("SET spark.sql.autoBroadcastJoinThreshold=10m");
    driver.write(write).succeeds().logs("stops replaying the order");
    assertEachIdOnce();
  }

  @Test
  void shuffleThatIsNotSaved() throws Exception {
    submit(ShuffleDirectory.KEY, "");
    interrupt(write(RANDOM_KEYS), ShuffleDirectory.KEY, "");
    driver.write(write(RANDOM_KEYS)).succeeds();
    assertEachIdOnce();
  }
}
