package gavel.spark.hosts;

import static gavel.spark.hosts.Standalone.A;
import static gavel.spark.hosts.Standalone.B;
import static gavel.spark.hosts.Standalone.C;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.TestMethodOrder;

/** Three Workers under a three-node Gavel. The cases themselves are in {@link HostCases}. */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class HostsIT {
  private static final List<Child> AGENTS = new ArrayList<>();
  private static GavelCluster gavel;
  private static Standalone cluster;
  private static Remote driver;

  @BeforeAll
  static void start() throws Exception {
    gavel = new GavelCluster();
    cluster = new Standalone();
    driver = cluster.driver(HostCases.class, gavel);
    driver.run("startAnotherJob");
  }

  @AfterAll
  static void stop() {
    try (GavelCluster g = gavel; Standalone c = cluster; Remote d = driver) {
      driver = null;
    }
  }

  @TestFactory
  Stream<DynamicTest> withDefaults() throws Exception {
    driver.run("beginWithDefaults");
    return Stream.concat(cases(
        "aDrainingHostGetsNoTasksUntilRecommissioned",
        "anOperatorExcludesAHostOrAnExecutor",
        "aStageWaitsWhileEveryHostDrains",
        "exclusionAfterFailuresStaysOff",
        "aDrainWaitsForARunningTask",
        "aDrainWaitsForTheLastResultOfAStage",
        "aDrainWaitsForOutputsThatAreStillToBeRead",
        "aDrainWaitsBetweenTheJobsOfAQuery",
        "savedOutputsHoldNoDrainAndAreNotComputedAgain",
        "theDriversOwnHostIsKept",
        "aGoneHostsOutputsAreUnregistered",
        "aShortNoticeUnregistersOutputsAtOnce",
        "anOutputThatArrivesAfterItsHostWentIsUnregistered",
        "aFetchFailureFromADrainingHostDoesNotCount",
        "aFailureToFindAGoneHostsOutputsDoesNotCount",
        "aFetchFailureWithNoNoticeCounts"), Stream.of(
        dynamicTest("anAgentIsKilled", HostsIT::lostHost),
        dynamicTest("anAgentHasANewBootId", HostsIT::rebootedHost),
        dynamicTest("agentsGiveSparksNamesAsAliases", HostsIT::aliases),
        dynamicTest("mostAgentsFallSilent", HostsIT::silence),
        dynamicTest("anOutageHangsNothing", HostsIT::outage)));
  }

  private static Child agent(String host, String... flags) throws Exception {
    Child agent = gavel.background(Stream.concat(Stream.of("agent", "--join", gavel.servers(), "--host", host), Stream.of(flags))
        .toArray(String[]::new));
    AGENTS.add(agent);
    driver.run("awaitAgent " + host + " ALIVE");
    return agent;
  }

  /** An agent that is stopped in good order leaves its host active. */
  private static void stopAgents() throws Exception {
    while (!AGENTS.isEmpty()) {
      try (Child agent = AGENTS.remove(0)) {
        agent.stop();
      }
    }
    driver.run("restoreHosts");
  }

  private static void lostHost() throws Exception {
    try {
      Child agent = agent(B);
      steps("writeShuffle", "startReading");
      agent.kill();
      steps("awaitAgent " + B + " DEAD", "theFailureToReadCounts", "outputsAreRebuiltWithout " + B, tasksRunOn(A, C));
      agent(B);
      steps(tasksRunOn(A, B, C));
    } finally {
      stopAgents();
    }
  }

  private static void rebootedHost() throws Exception {
    try {
      Child agent = agent(C, "--boot-id", "first");
      steps("writeShuffle");
      agent.stop();
      steps("awaitAgent " + C + " STOPPED", "outputsAreKept");
      agent(C, "--boot-id", "second");
      steps("outputsAreRebuiltWithout " + C, tasksRunOn(A, B, C));
    } finally {
      stopAgents();
    }
  }

  /** As in Kubernetes, where an agent goes by its pod's name, and Spark by the pod's address. */
  private static void aliases() throws Exception {
    try {
      agent("pod-a", "--alias", A);
      agent("pod-b", "--alias", B);
      steps("callHost " + A + " pod-a", "callHost " + B + " pod-b");
      for (String name : List.of("aDrainingHostGetsNoTasksUntilRecommissioned", "aDrainWaitsForARunningTask",
          "aDrainWaitsForOutputsThatAreStillToBeRead", "aGoneHostsOutputsAreUnregistered",
          "anOutputThatArrivesAfterItsHostWentIsUnregistered", "aFetchFailureFromADrainingHostDoesNotCount")) {
        steps(name, "restoreHosts");
      }
      steps("callHost " + A + " " + A, "callHost " + B + " " + B, "call ExcludeHost " + A, tasksRunOn(B, C));
      steps("call IncludeHost " + A, "decommission pod-b 0s", tasksRunOn(A, C));
      agent("next-pod", "--alias", B);
      steps(tasksRunOn(A, B, C));
    } finally {
      steps("callHost " + A + " " + A, "callHost " + B + " " + B);
      stopAgents();
    }
  }

  private static void silence() throws Exception {
    try {
      List<Child> agents = List.of(agent(B), agent(C));
      steps("writeShuffle");
      agents.forEach(Child::kill);
      steps("awaitAgent " + B + " SILENT", "awaitAgent " + C + " SILENT", tasksRunOn(A));
      steps("call ExcludeHost " + A, tasksRunOn(B, C), "outputsAreKept");
      List<String> named = driver.log().lines().filter(line -> line.contains("WARN View: Most agents fell silent"))
          .flatMap(line -> Stream.of(B, C).filter(line::contains)).sorted().toList();
      assertEquals(List.of(B, C), named);
      agent(B);
      agent(C);
    } finally {
      stopAgents();
    }
  }

  private static String tasksRunOn(String... hosts) {
    return "tasksRunOn " + String.join(",", hosts);
  }

  private static void steps(String... steps) throws Exception {
    for (String step : steps) {
      driver.run(step);
    }
  }

  private static void outage() throws Exception {
    driver.run("startJobWithEveryHostDraining");
    gavel.kill(0);
    gavel.kill(1);
    try {
      driver.run("theWaitingJobEnds");
    } finally {
      gavel.start(0);
      gavel.start(1);
    }
    driver.run("barsHoldAgain");
    driver.run("restoreHosts");
  }

  @TestFactory
  Stream<DynamicTest> withOtherSettings() throws Exception {
    driver.run("beginWithEmrKeysOff");
    return Stream.of(
        cases("withoutTheBlacklistADrainingHostIsUsedAndKept",
            "withoutCleanupAGoneHostKeepsItsOutputs",
            "withoutTheExcuseEveryFetchFailureCounts",
            "aStageWaitsForAHostThoughSparkExcludesOnFailure"),
        Stream.of(dynamicTest("exclusionsOutliveTheDriver", () -> {
          driver.run("sparksExclusionsAreStored");
          driver.run("theNextDriverStartsWithThem");
          driver.run("aStoredExclusionYieldsWhenNoOtherHostIsLeft");
        })),
        cases("theThresholdIsTheJobs", "theBlacklistEndsAtItsTimeoutForAHostThatWasNotReleased"))
        .flatMap(tests -> tests);
  }

  @TestFactory
  Stream<DynamicTest> withDynamicAllocation() throws Exception {
    driver.run("beginWithDynamicAllocation true");
    return cases("aBlacklistedExecutorDoesNotStandInForAUsableOne");
  }

  @TestFactory
  @Tag("slow")
  Stream<DynamicTest> withDynamicAllocationAndTheShuffleService() throws Exception {
    driver.run("beginWithDynamicAllocation true");
    return cases("anIdleHostsOutputsHoldItsDrainAndGoWithIt");
  }

  @TestFactory
  @Tag("slow")
  Stream<DynamicTest> withDynamicAllocationAndShuffleTracking() throws Exception {
    driver.run("beginWithDynamicAllocation false");
    return cases("aBlacklistedExecutorDoesNotStandInForAUsableOne", "anIdleHostsOutputsHoldItsDrainAndGoWithIt");
  }

  /** Last, since it lengthens every later list of hosts. */
  @Test
  @Order(Integer.MAX_VALUE)
  void aCrowdOfHostsIsReleased() throws Exception {
    steps("beginAlone", "aCrowdOfHostsIsReleased");
  }

  private static Stream<DynamicTest> cases(String... names) {
    return Stream.of(names).map(name -> dynamicTest(name, () -> {
      try {
        driver.run(name);
      } finally {
        driver.run("restoreHosts");
      }
    }));
  }
}
