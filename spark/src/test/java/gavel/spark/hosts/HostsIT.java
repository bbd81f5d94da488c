package gavel.spark.hosts;

import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import gavel.spark.harness.GavelCluster;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;

/** Three Workers under a three-node Gavel. The cases themselves are in {@link HostCases}. */
class HostsIT {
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
        "anOperatorBarsAHostOrAnExecutor",
        "aStageWaitsWhileEveryHostDrains",
        "exclusionAfterFailuresStaysOff",
        "aDrainWaitsForARunningTask",
        "aDrainWaitsForOutputsThatAreStillToBeRead",
        "aDrainWaitsBetweenTheJobsOfAQuery",
        "savedOutputsHoldNoDrainAndAreNotComputedAgain",
        "theDriversOwnHostIsKept",
        "aGoneHostsOutputsAreUnregistered",
        "aShortNoticeUnregistersOutputsAtOnce",
        "anOutputThatArrivesAfterItsHostWentIsUnregistered",
        "aFetchFailureFromADrainingHostDoesNotCount",
        "aFailureToFindAGoneHostsOutputsDoesNotCount",
        "aFetchFailureWithNoNoticeCounts"), Stream.of(dynamicTest("anOutageHangsNothing", HostsIT::outage)));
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
