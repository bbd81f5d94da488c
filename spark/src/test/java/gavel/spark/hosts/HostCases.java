package gavel.spark.hosts;

import static gavel.spark.hosts.Standalone.A;
import static gavel.spark.hosts.Standalone.B;
import static gavel.spark.hosts.Standalone.C;
import static gavel.spark.hosts.Standalone.DRIVER;
import static gavel.spark.hosts.Standalone.HOSTS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.harness.Await;
import gavel.spark.shuffle.ShuffleDirectory;
import java.io.File;
import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.function.MapFunction;
import org.apache.spark.api.java.function.MapPartitionsFunction;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.functions;
import scala.Tuple2;

/** The steps of {@link HostsIT}, which run in the driver. */
final class HostCases extends Cases {
  private static final int CROWD = 1500;

  private Future<List<String>> waiting;
  private JavaPairRDD<Integer, Integer> written;
  private Gate readers;
  private Future<List<Integer>> reading;

  void beginWithDefaults() throws Exception {
    // One counted fetch failure ends a job, and comes without delay.
    begin("defaults", Map.of("spark.stage.maxConsecutiveAttempts", "1", "spark.shuffle.io.maxRetries", "0"));
  }

  void restoreHosts() throws Exception {
    endJobs();
    shuffleServices.startAll();
    for (String host : HOSTS) {
      call("RecommissionHost", host);
      call("IncludeHost", host);
    }
    awaitBlacklisted(false, HOSTS);
    forgetEvents();
  }

  void aDrainingHostGetsNoTasksUntilRecommissioned() throws Exception {
    assertEquals(Set.of(A, B, C), hostsUsed());
    drain(B);
    assertEquals(Set.of(A, C), hostsUsed());
    awaitRelease(B);
    call("RecommissionHost", B);
    awaitBlacklisted(false, List.of(B));
    assertEquals(Set.of(A, B, C), hostsUsed());
  }

  void anOperatorExcludesAHostOrAnExecutor() throws Exception {
    String executor = scheduler().getExecutorsAliveOnHost(A).get().head();
    gavel.call("ExcludeHost", Client.object().put("host", A).put("executor", executor));
    call("ExcludeHost", C);
    awaitBlacklisted(true, List.of(C));
    assertEquals(Set.of(B), hostsUsed());
    gavel.call("IncludeHost", Client.object().put("host", A).put("executor", executor));
    call("IncludeHost", C);
    awaitBlacklisted(false, List.of(C));
    assertEquals(Set.of(A, B, C), hostsUsed());
  }

  void aStageWaitsWhileEveryHostDrains() throws Exception {
    List<String> executors = executors();
    startJobWithEveryHostDraining();
    call("RecommissionHost", C);
    assertEquals(Set.of(C), Set.copyOf(waiting.get()));
    assertEquals(executors, executors());
  }

  void startJobWithEveryHostDraining() throws Exception {
    drain(A, B, C);
    waiting = tasks(3).map(one -> Gate.here()).collectAsync();
    Await.until("the stage", () -> !attempts.isEmpty());
    catchUp();
    assertFalse(waiting.isDone());
  }

  void theWaitingJobEnds() throws Exception {
    assertEquals(3, waiting.get().size());
  }

  void barsHoldAgain() throws Exception {
    call("RecommissionHost", A);
    catchUp();
    assertEquals(Set.of(A), hostsUsed());
  }

  void exclusionAfterFailuresStaysOff() throws Exception {
    drain(B, C);
    assertEquals(List.of(A, A, A), tasks(3).map(one -> {
      failIf(TaskContext.get().attemptNumber() < 2);
      return Gate.here();
    }).collect());
    assertEquals(Set.of(A), hostsUsed());
    catchUp();
    assertEquals(0, describe(A).path("exclusions").size());
  }

  void aDrainWaitsForARunningTask() throws Exception {
    Gate gate = gate();
    Future<List<String>> hosts = tasks(3).map(one -> {
      gate.pass();
      return Gate.here();
    }).collectAsync();
    gate.awaitTasksOn(A, B, C);
    drain(B);
    assertHeld(B);
    gate.open();
    assertEquals(Set.of(A, B, C), Set.copyOf(hosts.get()));
    awaitRelease(B);
  }

  /** The driver stops at the gate while it deserializes this result. By then the executor that sent it is idle. */
  private record SlowResult(Gate gate, String host) implements Serializable {
    private Object readResolve() throws Exception {
      gate.passFor(host);
      return this;
    }
  }

  void aDrainWaitsForTheLastResultOfAStage() throws Exception {
    Gate gate = gate();
    Future<List<SlowResult>> result = tasks(1).map(one -> new SlowResult(gate, Gate.here())).collectAsync();
    String host = gate.awaitTask();
    drain(host);
    assertHeld(host);
    gate.open();
    assertEquals(host, result.get().get(0).host());
    awaitRelease(host);
  }

  void aDrainWaitsForOutputsThatAreStillToBeRead() throws Exception {
    JavaPairRDD<Integer, Integer> shuffle = shuffle();
    Gate gate = gate();
    Future<List<Integer>> sums = behind(gate, shuffle).takeAsync(1);
    String idle = idleHost(gate);
    drain(idle);
    assertHeld(idle);
    gate.open();
    assertEquals(List.of(MAPS), sums.get());
    awaitRelease(idle);
    assertEquals(Set.of(A, B, C), outputHosts(shuffle), "Spark still has them, and nothing needs them");
  }

  /** Adaptive execution ends the job of one side of a join long before a job that reads it begins. */
  void aDrainWaitsBetweenTheJobsOfAQuery() throws Exception {
    SparkSession sql = SparkSession.builder().config("spark.sql.autoBroadcastJoinThreshold", "-1").getOrCreate();
    Gate gate = gate();
    Dataset<Long> quick = sql.range(0, 60, 1, MAPS);
    Dataset<Long> slow = sql.range(0, 1, 1, 1).map((MapFunction<Long, Long>) id -> {
      gate.pass();
      return id;
    }, Encoders.LONG());
    Future<Integer> rows = CompletableFuture.supplyAsync(() ->
        quick.join(slow, functions.col("id").equalTo(functions.col("value"))).collectAsList().size());
    String idle = idleHost(gate);
    Await.until("the quick side", () -> attempts.size() == 2 && spark.statusTracker().getActiveJobIds().length == 1);
    drain(idle);
    // A job's shuffles are kept for a moment after it, so outlast that.
    long end = System.nanoTime() + Jobs.LINGER.toNanos();
    while (System.nanoTime() < end) {
      catchUp();
    }
    assertHeld(idle);
    gate.open();
    assertEquals(1, rows.get());
    awaitRelease(idle);
  }

  void savedOutputsHoldNoDrainAndAreNotComputedAgain() throws Exception {
    SparkSession sql = SparkSession.builder().getOrCreate().newSession();
    File root = gate().directory();
    sql.conf().set(ShuffleDirectory.KEY, root + "/shuffles");
    Gate early = gate();
    Gate late = gate();
    assertEquals(Set.of(A, B, C), hostsUsed());
    forgetEvents();
    int shuffle = spark.sc().newShuffleId() + 1;
    Future<?> write = CompletableFuture.runAsync(() ->
        sql.range(0, 600, 1, MAPS).repartition(12).mapPartitions((MapPartitionsFunction<Long, Long>) ids -> {
          // The gate is not chosen by partition: a host starts with a partition that prefers it, which may be a late one.
          (early.isOpen() ? late : early).pass();
          return ids;
        }, Encoders.LONG()).write().json(root + "/out"));
    early.awaitTasksOn(A, B, C);
    assertEquals(Set.of(A, B, C), outputHosts(shuffle));
    drain(B);
    Await.until("B's outputs to move", () -> !outputHosts(shuffle).contains(B));
    early.open();
    late.awaitTasksOn(A, C);
    awaitRelease(B);
    shuffleServices.stop(B);
    ShuffleStatus outputs = scheduler().mapOutputTracker().shuffleStatuses().apply(shuffle);
    late.open();
    write.get();
    assertEquals(0L, (long) outputs.withMapStatuses(all ->
        Arrays.stream(all).filter(one -> one != null && one.location().equals(ShuffleDirectory.LOCATION)).count()));
    awaitEvents();
    assertEquals(0, fetchFailures.size());
    assertEquals(Set.of(1), Set.copyOf(attempts.values()));
    assertEquals(600, sql.read().json(root + "/out").distinct().count());
  }

  void theDriversOwnHostIsKept() throws Exception {
    decommission(DRIVER, HOUR);
    assertHeld(DRIVER);
    call("RecommissionHost", DRIVER);
  }

  void aGoneHostsOutputsAreUnregistered() throws Exception {
    JavaPairRDD<Integer, Integer> shuffle = writtenShuffle();
    drain(B);
    catchUp();
    assertEquals(Set.of(A, B, C), outputHosts(shuffle));
    decommission(B, "0s");
    Await.until("B's outputs to go", () -> outputHosts(shuffle).equals(Set.of(A, C)));
    shuffleServices.stop(B);
    assertEquals(List.of(MAPS, MAPS, MAPS), shuffle.values().collect());
    awaitEvents();
    assertEquals(0, fetchFailures.size());
  }

  void aShortNoticeUnregistersOutputsAtOnce() throws Exception {
    JavaPairRDD<Integer, Integer> shuffle = writtenShuffle();
    decommission(C, "20s");
    Await.until("C's outputs to go", () -> outputHosts(shuffle).equals(Set.of(A, B)));
    assertEquals("HOST_STATE_DECOMMISSIONING", describe(C).path("state").asText());
  }

  void anOutputThatArrivesAfterItsHostWentIsUnregistered() throws Exception {
    Gate gate = gate();
    JavaPairRDD<Integer, Integer> shuffle = tasks(3).mapToPair(one -> {
      gate.pass();
      return new Tuple2<>(0, one);
    }).reduceByKey(Integer::sum, 1);
    Future<List<Integer>> sums = shuffle.values().collectAsync();
    gate.awaitTasksOn(A, B, C);
    decommission(B, "0s");
    catchUp();
    gate.open();
    assertEquals(List.of(3), sums.get());
    Await.until("B's output to go", () -> !outputHosts(shuffle).contains(B));
  }

  void aFetchFailureFromADrainingHostDoesNotCount() throws Exception {
    Future<List<Integer>> sums = readWhile(() -> {
      drain(B);
      shuffleServices.stop(B);
    });
    assertEquals(List.of(MAPS, MAPS, MAPS), sums.get());
    assertEquals(2, readerAttempts());
  }

  /** The readers find no location for the outputs, so their failures name no host. */
  void aFailureToFindAGoneHostsOutputsDoesNotCount() throws Exception {
    Future<List<Integer>> sums = readWhile(() -> {
      decommission(B, "0s");
      catchUp();
    });
    assertEquals(List.of(MAPS, MAPS, MAPS), sums.get());
    assertEquals(2, readerAttempts());
  }

  void aFetchFailureWithNoNoticeCounts() throws Exception {
    assertExhausted(readWhile(() -> {
      drain(C);
      shuffleServices.stop(B);
    }));
  }

  void awaitAgent(String host, String state) throws Exception {
    Await.until(host + "'s agent to be " + state,
        () -> describe(host).path("agentState").asText().equals("AGENT_STATE_" + state));
    catchUp();
  }

  void writeShuffle() throws Exception {
    written = writtenShuffle();
  }

  void startReading() throws Exception {
    readers = gate();
    reading = behind(readers, shuffle()).collectAsync();
    readers.awaitTasksOn(A, B, C);
  }

  void theFailureToReadCounts() throws Exception {
    readers.open();
    assertExhausted(reading);
  }

  void outputsAreRebuiltWithout(String host) throws Exception {
    Await.until(host + "'s outputs to go", () -> !outputHosts(written).contains(host));
    assertEquals(2, outputHosts(written).size());
    assertEquals(List.of(MAPS, MAPS, MAPS), written.values().collect());
  }

  void outputsAreKept() throws Exception {
    assertEquals(Set.of(A, B, C), outputHosts(written));
  }

  void tasksRunOn(String hosts) throws Exception {
    catchUp();
    assertEquals(Set.of(hosts.split(",")), hostsUsed());
  }

  void callHost(String host, String gavelName) {
    gavelNames.put(host, gavelName);
  }

  void beginWithDynamicAllocation(String shuffleService) throws Exception {
    shuffleServices.startAll();
    startContext("dynamic", Map.of("spark.dynamicAllocation.enabled", "true", "spark.dynamicAllocation.minExecutors", "1",
        "spark.dynamicAllocation.executorIdleTimeout", "1s", "spark.shuffle.service.enabled", shuffleService,
        "spark.executor.cores", "1", "spark.stage.maxConsecutiveAttempts", "1", "spark.shuffle.io.maxRetries", "0"));
  }

  /** One task needs one executor, and Spark already has one, so it would not ask for another by itself. */
  void aBlacklistedExecutorDoesNotStandInForAUsableOne() throws Exception {
    String first = tasks(1).map(one -> Gate.here()).first();
    drain(first);
    assertNotEquals(first, tasks(1).map(one -> Gate.here()).first());
  }

  /** With the shuffle service, the idle executor is removed before the drain. With shuffle tracking it stays. */
  void anIdleHostsOutputsHoldItsDrainAndGoWithIt() throws Exception {
    Gate maps = gate();
    JavaPairRDD<Integer, Integer> shuffle = tasks(3).mapToPair(one -> {
      maps.pass();
      return new Tuple2<>(0, one);
    }).reduceByKey(Integer::sum, REDUCERS);
    Gate reducer = gate();
    Future<List<Integer>> sums = behind(reducer, shuffle).takeAsync(1);
    maps.awaitTasksOn(A, B, C);
    maps.open();
    String idle = idleHost(reducer);
    if (spark.getConf().getBoolean("spark.shuffle.service.enabled", false)) {
      Await.until("the idle executor's removal", () -> !scheduler().hasExecutorsAliveOnHost(idle));
    }
    drain(idle);
    assertHeld(idle);
    assertEquals(Set.of(A, B, C), outputHosts(shuffle));
    decommission(idle, "0s");
    Await.until("its outputs to go", () -> !outputHosts(shuffle).contains(idle));
    reducer.open();
    assertEquals(List.of(3), sums.get());
    assertEquals(2, readerAttempts());
    assertFalse(outputHosts(shuffle).contains(idle));
  }

  void beginAlone() {
    startContext("crowd", Map.of("spark.master", "local"));
  }

  /** More than fit in one batch of releases. */
  void aCrowdOfHostsIsReleased() throws Exception {
    ObjectNode batch = Client.object();
    for (int i = 0; i < CROWD; i++) {
      batch.withArray("calls").addObject().putObject("decommissionHost").put("host", "crowd-" + i).put("timeout", HOUR);
    }
    assertEquals(List.of(), gavel.call("Batch", batch).findValues("error"));
    Await.until("every release", () -> gavel.pages("ListHosts", Client.object().put("job", job)).stream()
        .flatMap(page -> page.findValues("waitingFor").stream()).noneMatch(waits -> waits.findValuesAsText("job").contains(job)));
  }

  void beginWithEmrKeysOff() throws Exception {
    begin("excluding", Map.of("spark.stage.maxConsecutiveAttempts", "1", "spark.shuffle.io.maxRetries", "0",
        "spark.blacklist.decommissioning.enabled", "false", "spark.resourceManager.cleanupExpiredHost", "false",
        "spark.stage.attempt.ignoreOnDecommissionFetchFailure", "false", "spark.excludeOnFailure.enabled", "true",
        "spark.excludeOnFailure.application.maxFailedTasksPerExecutor", "1",
        "spark.excludeOnFailure.application.maxFailedExecutorsPerNode", "1"));
  }

  void withoutTheBlacklistADrainingHostIsUsedAndKept() throws Exception {
    decommission(B, HOUR);
    assertHeld(B);
    assertEquals(Set.of(A, B, C), hostsUsed());
  }

  void withoutCleanupAGoneHostKeepsItsOutputs() throws Exception {
    JavaPairRDD<Integer, Integer> shuffle = writtenShuffle();
    decommission(B, "0s");
    catchUp();
    assertEquals(Set.of(A, B, C), outputHosts(shuffle));
  }

  void withoutTheExcuseEveryFetchFailureCounts() throws Exception {
    assertExhausted(readWhile(() -> {
      decommission(B, HOUR);
      catchUp();
      shuffleServices.stop(B);
    }));
  }

  /** Left to itself, Spark would kill an executor here and later abort the stage. */
  void aStageWaitsForAHostThoughSparkExcludesOnFailure() throws Exception {
    List<String> executors = executors();
    HOSTS.forEach(host -> call("ExcludeHost", host));
    awaitBlacklisted(true, HOSTS);
    Future<List<String>> hosts = tasks(3).map(one -> Gate.here()).collectAsync();
    Await.until("the stage", () -> !attempts.isEmpty());
    catchUp();
    assertTrue(scheduler().unschedulableTaskSetToExpiryTime().isEmpty());
    call("IncludeHost", A);
    assertEquals(Set.of(A), Set.copyOf(hosts.get()));
    assertEquals(executors, executors());
  }

  void sparksExclusionsAreStored() throws Exception {
    assertEquals(Set.of(A, B, C), hostsUsed());
    tasks(3).foreach(one -> failIf(Gate.here().equals(B)));
    Await.until("a bar on B, and one on its executor", () -> describe(B).path("exclusions").size() == 2);
    assertEquals(List.of("EXCLUSION_CAUSE_JOB", "EXCLUSION_CAUSE_JOB"), describe(B).findValuesAsText("cause"));
  }

  void theNextDriverStartsWithThem() throws Exception {
    begin("excluding", Map.of("spark.blacklist.decommissioning.timeout", "1s",
        "spark.decommissioning.timeout.threshold", "2h", "spark.shuffle.service.enabled", "false"));
    assertEquals(Set.of(A, C), hostsUsed());
  }

  void aStoredExclusionYieldsWhenNoOtherHostIsLeft() throws Exception {
    call("ExcludeHost", A);
    call("ExcludeHost", C);
    catchUp();
    assertEquals(Set.of(B), hostsUsed());
    call("IncludeHost", A);
    call("IncludeHost", C);
    gavel.call("IncludeHost", Client.object().put("host", B).put("job", job));
    catchUp();
    assertEquals(Set.of(A, B, C), hostsUsed());
  }

  void theThresholdIsTheJobs() throws Exception {
    JavaPairRDD<Integer, Integer> shuffle = writtenShuffle();
    decommission(C, HOUR);
    Await.until("C's outputs to go", () -> outputHosts(shuffle).equals(Set.of(A, B)));
  }

  void theBlacklistEndsAtItsTimeoutForAHostThatWasNotReleased() throws Exception {
    Gate gate = gate();
    Future<Void> running = tasks(3).foreachAsync(one -> gate.pass());
    gate.awaitTasksOn(A, B, C);
    decommission(A, "-1s");
    Await.until("the blacklisting to end", () -> describe(A).path("schedulable").asBoolean());
    catchUp();
    gate.open();
    running.get();
    assertHeld(A);
    assertEquals(Set.of(A, B, C), hostsUsed());
  }

  private static void failIf(boolean planned) {
    if (planned) {
      throw new IllegalStateException("a planned failure");
    }
  }

  private List<String> executors() {
    return HOSTS.stream().map(host -> scheduler().getExecutorsAliveOnHost(host).toString()).toList();
  }

  /** Waits for one task at the gate, and gives a host other than its own. */
  private static String idleHost(Gate gate) throws Exception {
    return gate.awaitTask().equals(A) ? B : A;
  }

  private JavaPairRDD<Integer, Integer> shuffle() throws Exception {
    assertEquals(Set.of(A, B, C), hostsUsed());
    return ones();
  }

  private JavaPairRDD<Integer, Integer> writtenShuffle() throws Exception {
    JavaPairRDD<Integer, Integer> shuffle = shuffle();
    shuffle.count();
    assertEquals(Set.of(A, B, C), outputHosts(shuffle));
    return shuffle;
  }

  private interface Step {
    void run() throws Exception;
  }

  private Future<List<Integer>> readWhile(Step trouble) throws Exception {
    Gate gate = gate();
    Future<List<Integer>> sums = behind(gate, shuffle()).collectAsync();
    gate.awaitTasksOn(A, B, C);
    trouble.run();
    gate.open();
    return sums;
  }
}
