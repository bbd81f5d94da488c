package gavel.spark.hosts;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Await;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Future;
import org.apache.spark.api.java.JavaPairRDD;

/** The steps of {@link YarnHostsIT}, which run in the driver. */
final class YarnSteps extends Cases {
  private static final int EXECUTORS = 2;

  private JavaPairRDD<Integer, Integer> shuffle;
  private Gate gate;
  private Future<List<Integer>> sums;
  private Future<List<String>> waiting;
  private Set<String> hosts;

  void beginOnYarn() {
    // One counted fetch failure ends a job, and comes without delay.
    startContext("yarn", Map.of("spark.executor.instances", "" + EXECUTORS, "spark.stage.maxConsecutiveAttempts", "1",
        "spark.shuffle.io.maxRetries", "0"));
  }

  /** Gives the two nodes that have executors, once each has outputs. */
  String writeShuffle() throws Exception {
    Await.until("two nodes that take tasks", () -> (hosts = hostsUsed()).size() == EXECUTORS);
    shuffle = ones();
    shuffle.count();
    assertEquals(hosts, outputHosts(shuffle));
    forgetEvents();
    return String.join(" ", hosts);
  }

  void readUndisturbed() throws Exception {
    catchUp();
    assertEquals(hosts, outputHosts(shuffle));
    assertEquals(List.of(MAPS, MAPS, MAPS), shuffle.values().collect());
    assertEquals(hosts, hostsUsed());
    awaitEvents();
    assertEquals(0, fetchFailures.size());
  }

  /** One reducer waits on the node that stays. That executor has read the shuffle before, so it knows where the outputs were. */
  void startReadingOn(String staying) throws Exception {
    Gate held = gate = gate();
    sums = tasks(REDUCERS).mapPartitions(ones -> {
      if (Gate.here().equals(staying)) {
        held.pass();
      }
      return ones;
    }).zipPartitions(shuffle.values(), (ones, read) -> read).collectAsync();
    gate.awaitTasksOn(staying);
    Await.until("the other reducers", () -> TaskSets.all(scheduler()).get(0).tasksSuccessful() == REDUCERS - 1);
  }

  /** The leaving node's executor is the only idle one, so it would get the tasks if it were not blacklisted. */
  void getsNoTaskAndKeepsItsOutputs(String leaving) throws Exception {
    awaitBlacklisted(true, List.of(leaving));
    waiting = tasks(3).map(one -> Gate.here()).collectAsync();
    Await.until("the stage", () -> TaskSets.all(scheduler()).size() == 2);
    assertHeld(leaving);
    assertTrue(scheduler().hasExecutorsAliveOnHost(leaving));
    assertEquals(hosts, outputHosts(shuffle));
  }

  void losesItsOutputs(String gone) throws Exception {
    Await.until("the outputs to go", () -> !outputHosts(shuffle).contains(gone));
  }

  void theFailedFetchDoesNotCount(String gone) throws Exception {
    int reader = Collections.min(attempts.keySet());
    gate.open();
    assertEquals(List.of(MAPS, MAPS, MAPS), sums.get());
    assertEquals(List.of(), waiting.get().stream().filter(gone::equals).toList());
    awaitEvents();
    assertEquals(List.of(gone), fetchFailures.stream().map(failure -> failure.bmAddress().host()).toList());
    assertEquals(2, attempts.get(reader));
  }

  /** The reader still needs the outputs on both nodes, so neither is released. */
  void tasksRunOnAnotherNode() throws Exception {
    awaitBlacklisted(true, List.copyOf(hosts));
    Set<String> used = Set.copyOf(tasks(3).map(one -> Gate.here()).collect());
    assertTrue(Collections.disjoint(hosts, used), used.toString());
    gate.open();
    assertEquals(List.of(MAPS, MAPS, MAPS), sums.get());
    awaitEvents();
    assertEquals(0, fetchFailures.size());
  }
}
