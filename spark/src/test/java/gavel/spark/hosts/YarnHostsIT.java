package gavel.spark.hosts;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import gavel.spark.client.Client;
import gavel.spark.harness.Await;
import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.YarnFleet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;

/** One application on YARN, with {@code gavel host sync} against the real ResourceManagers. Each case uses up nodes. */
@Tag("slow")
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class YarnHostsIT {
  /** One for the application master, two for executors, and one spare for each case in which nodes leave. */
  private static final List<String> NODES = List.of("n1.test", "n2.test", "n3.test", "n4.test", "n5.test", "n6.test");
  /** Excluded when the ResourceManagers started, and let in since. One of the first executors is on one of these. */
  private static final List<String> ONCE_EXCLUDED = NODES.subList(0, 2);
  private static final int HOUR = 3600;

  private static final Map<String, Integer> EXCLUDED = new HashMap<>();
  private static GavelCluster gavel;
  private static YarnFleet yarn;
  private static Remote driver;

  @BeforeAll
  static void start() throws Exception {
    gavel = new GavelCluster();
    yarn = new YarnFleet(NODES, ONCE_EXCLUDED);
    yarn.exclude(EXCLUDED);
    startNodes(NODES.subList(0, 3));
    driver = new Remote(yarn.driver(Application.class, YarnSteps.class.getName(), gavel.servers(),
        Scratch.directory("gates").toString()));
    driver.run("beginOnYarn");
    driver.run("writeShuffle");
    startNodes(NODES.subList(3, NODES.size()));
  }

  private static void startNodes(List<String> nodes) throws Exception {
    for (String node : nodes) {
      yarn.start(node);
      yarn.awaitState(node, "RUNNING");
    }
  }

  @AfterAll
  static void stop() {
    try (GavelCluster g = gavel; YarnFleet y = yarn; Remote d = driver) {
      driver = null;
    }
  }

  @Test
  @Order(1)
  void aFailoverChangesNoHost() throws Exception {
    assumeTrue(YarnFleet.answersAsInstalled());
    Map<String, String> unregistered = new TreeMap<>();
    for (String node : NODES) {
      if (ONCE_EXCLUDED.contains(node)) {
        unregistered.put(node + ":-1", "DECOMMISSIONED");
      } else {
        unregistered.put(node + ":-2", "LOST");
      }
    }
    try (Child sync = sync("--yarn-url", yarn.urls())) {
      yarn.failOver();
      try {
        assertEquals(unregistered.keySet(), yarn.nodes().keySet());
        assertSyncChangesNothing();
        yarn.expireUnregisteredNodes();
        Await.until("the list " + unregistered, () -> yarn.nodes().equals(unregistered));
        assertSyncChangesNothing();
      } finally {
        yarn.admitNodes();
      }
      for (String node : NODES) {
        yarn.awaitState(node, "RUNNING");
      }
    }
    assertSyncChangesNothing();
    driver.run("readUndisturbed");
  }

  private static void assertSyncChangesNothing() throws Exception {
    gavel.gavel("host", "sync", "--servers", gavel.servers(), "--yarn-url", yarn.urls());
    assertEquals(List.of(), gavel.client().call("ListHosts", Client.object()).findValuesAsText("host"));
  }

  @Test
  @Order(2)
  void theResourceManagerTellsOfANodeThatLeaves() throws Exception {
    assumeTrue(YarnFleet.answersAsInstalled());
    try (Child sync = sync("--yarn-url", yarn.urls())) {
      leaveUnderARunningJob();
    }
  }

  @Test
  @Order(3)
  void theExcludeFileTellsOfANodeThatLeaves() throws Exception {
    try (Child sync = sync("--yarn-exclude", yarn.excludeFile().toString())) {
      leaveUnderARunningJob();
    }
  }

  private static void leaveUnderARunningJob() throws Exception {
    String[] nodes = driver.run("writeShuffle").split(" ");
    String leaving = nodes[0];
    driver.run("startReadingOn " + nodes[1]);
    exclude(HOUR, leaving);
    yarn.awaitState(leaving, "DECOMMISSIONING");
    driver.run("getsNoTaskAndKeepsItsOutputs " + leaving);
    exclude(0, leaving);
    yarn.awaitState(leaving, "DECOMMISSIONED");
    yarn.awaitShutdown(leaving);
    driver.run("losesItsOutputs " + leaving);
    driver.run("theFailedFetchDoesNotCount " + leaving);
  }

  /** YARN would keep the executors' containers for the whole hour, and start no others. */
  @Test
  @Order(4)
  void executorsAreReplacedWhenAllTheirNodesDrain() throws Exception {
    try (Child sync = sync("--yarn-exclude", yarn.excludeFile().toString())) {
      String[] nodes = driver.run("writeShuffle").split(" ");
      driver.run("startReadingOn " + nodes[1]);
      exclude(HOUR, nodes);
      driver.run("tasksRunOnAnotherNode");
    }
  }

  private static void exclude(int seconds, String... nodes) throws Exception {
    Stream.of(nodes).forEach(node -> EXCLUDED.put(node, seconds));
    yarn.exclude(EXCLUDED);
  }

  private static Child sync(String flag, String list) throws Exception {
    return gavel.background("host", "sync", "--servers", gavel.servers(), "--watch", "--interval", "200ms", flag, list);
  }
}
