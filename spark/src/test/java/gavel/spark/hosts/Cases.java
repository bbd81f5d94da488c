package gavel.spark.hosts;

import static java.util.stream.Collectors.toSet;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.client.Client;
import gavel.spark.harness.Await;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import scala.Tuple2;

/** Helpers that the cases of every cluster manager share. */
abstract class Cases extends Application {
  static final String HOUR = "3600s";
  static final int MAPS = 6;
  static final int REDUCERS = 3;

  /** This job never releases a host, which keeps hosts decommissioning for as long as a case needs. */
  void startAnotherJob() {
    gavel.call("AcquireJob", Client.object().put("job", "keeper").put("driver", "d").put("ttl", HOUR));
  }

  void drain(String... hosts) throws Exception {
    for (String host : hosts) {
      decommission(host, HOUR);
    }
    awaitBlacklisted(true, List.of(hosts));
  }

  /** Waits until the driver has acted on every earlier change. It has by the time that it releases a new, unused host. */
  void catchUp() throws Exception {
    String witness = UUID.randomUUID().toString();
    decommission(witness, "-1s");
    awaitRelease(witness);
  }

  private boolean held(String host) {
    return describe(host).path("waitingFor").findValuesAsText("job").contains(job);
  }

  void awaitRelease(String host) throws Exception {
    Await.until("the release of " + host, () -> !held(host));
  }

  void assertHeld(String host) throws Exception {
    catchUp();
    assertTrue(held(host), host + " was released");
  }

  /** Every map task writes 1 for every reducer. */
  JavaPairRDD<Integer, Integer> ones() {
    return tasks(MAPS).flatMap(one -> List.of(0, 1, 2).iterator()).mapToPair(key -> new Tuple2<>(key, 1))
        .reduceByKey(Integer::sum, REDUCERS);
  }

  /** Each reducer stops at the gate before it looks for the outputs. */
  JavaRDD<Integer> behind(Gate gate, JavaPairRDD<Integer, Integer> shuffle) {
    return tasks(REDUCERS).mapPartitions(ones -> {
      gate.pass();
      return ones;
    }).zipPartitions(shuffle.values(), (ones, sums) -> sums);
  }

  static void assertExhausted(Future<?> job) {
    String message = assertThrows(ExecutionException.class, job::get).getCause().getMessage();
    assertTrue(message.contains("maximum allowable number of times: 1"), message);
  }

  private static int id(JavaPairRDD<?, ?> shuffle) {
    return ((ShuffleDependency<?, ?, ?>) shuffle.rdd().dependencies().head()).shuffleId();
  }

  Set<String> outputHosts(JavaPairRDD<?, ?> shuffle) {
    return outputHosts(id(shuffle));
  }

  Set<String> outputHosts(int shuffle) {
    return scheduler().mapOutputTracker().shuffleStatuses().apply(shuffle).withMapStatuses(outputs ->
        Arrays.stream(outputs).filter(Objects::nonNull).map(output -> output.location().host()).collect(toSet()));
  }
}
