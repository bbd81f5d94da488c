package gavel.spark.hosts;

import static gavel.spark.hosts.Standalone.A;
import static gavel.spark.hosts.Standalone.B;
import static gavel.spark.hosts.Standalone.C;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaRDD;
import scala.Tuple2;

/** The steps of {@link LeaveIT}, which run in the driver. */
final class LeaveSteps extends Application {
  private static final int MAPS = 24;
  private static final int REDUCERS = 12;
  private static final long MAP_MILLIS = 200;

  private Map<String, String> settings = Map.of();
  private Gate midMap;
  private Gate midReduce;
  private Future<List<Integer>> sums;

  /** By default a reducer spends 15 s on each dead host. */
  void noFetchRetries() {
    settings = Map.of("spark.shuffle.io.maxRetries", "0");
  }

  void beginStock() throws Exception {
    begin(null, settings);
  }

  void end() {
    spark.stop();
  }

  void beginUnderGavel() throws Exception {
    begin("leave", settings);
  }

  void runHalfTheMaps() throws Exception {
    hostsUsed(); // An executor's first task is slow.
    forgetEvents();
    Gate maps = midMap = gate();
    Gate reducers = midReduce = gate();
    JavaRDD<Integer> shuffle = tasks(MAPS).flatMap(one -> {
      if (TaskContext.getPartitionId() >= MAPS / 2) {
        maps.pass();
      }
      Thread.sleep(MAP_MILLIS);
      return IntStream.range(0, REDUCERS).iterator();
    }).mapToPair(key -> new Tuple2<>(key, 1)).reduceByKey(Integer::sum, REDUCERS).values();
    sums = tasks(REDUCERS).mapPartitions(ones -> {
      if (TaskContext.getPartitionId() >= REDUCERS / 2) {
        reducers.pass();
      }
      return ones;
    }).zipPartitions(shuffle, (ones, read) -> read).collectAsync();
    maps.awaitTasksOn(A, B, C);
  }

  void giveNotice() throws Exception {
    decommissionBoth("20s");
  }

  void declareGone() throws Exception {
    decommissionBoth("0s");
  }

  private void decommissionBoth(String timeout) throws Exception {
    if (job != null) {
      ObjectNode batch = Client.object();
      for (String host : List.of(B, C)) {
        batch.withArray("calls").addObject().putObject("decommissionHost").put("host", host).put("timeout", timeout);
      }
      gavel.call("Batch", batch);
      awaitBlacklisted(true, List.of(B, C));
    }
  }

  void runHalfTheReducers() throws Exception {
    midMap.open();
    midReduce.awaitTasksOn(A);
  }

  void stopShuffleServices() throws Exception {
    shuffleServices.stop(B);
    shuffleServices.stop(C);
  }

  /** Gives the attempts of the map stage and of the reduce stage, and how many counted against the latter. */
  String finish() throws Exception {
    awaitEvents();
    int reader = Collections.max(attempts.keySet());
    // Spark clears this when the stage succeeds, so watch it while the maps are run again.
    var failedAttempts = spark.sc().dagScheduler().stageIdToStage().apply(reader).failedAttemptIds();
    int counted = 0;
    midReduce.open();
    while (!sums.isDone()) {
      counted = Math.max(counted, failedAttempts.size());
      Thread.sleep(10);
    }
    assertEquals(Collections.nCopies(REDUCERS, MAPS), sums.get());
    awaitEvents();
    return attempts.get(reader - 1) + " " + attempts.get(reader) + " " + counted;
  }
}
