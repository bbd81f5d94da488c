package gavel.spark.hosts;

import static gavel.spark.hosts.Standalone.B;
import static gavel.spark.hosts.Standalone.C;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.GavelCluster;
import java.util.Arrays;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Two of three Workers are killed, with their shuffle services, when half of a shuffle has been read. */
class LeaveIT {
  /** The time runs from half of the map stage, so it includes what Gavel recomputes before the Workers die. */
  private record Run(int mapAttempts, int reduceAttempts, int counted, long millis) {}

  private record Pair(Run stock, Run gavel) {}

  @Test
  void afterANotice() throws Exception {
    try (GavelCluster gavel = new GavelCluster();
        Standalone cluster = new Standalone();
        Remote driver = cluster.driver(LeaveSteps.class, gavel)) {
      driver.run("noFetchRetries");
      driver.run("beginUnderGavel");
      assertReadersUndisturbed(leave(cluster, driver, true));
    }
  }

  @Test
  @Tag("slow")
  void afterANoticeBesideStockSpark() throws Exception {
    assertReadersUndisturbed(compare(true, false));
  }

  @Test
  @Tag("slow")
  void afterANoticeWithSparksRetries() throws Exception {
    assertReadersUndisturbed(compare(true, true));
  }

  private static void assertReadersUndisturbed(Pair runs) {
    assertTrue(runs.stock.counted >= 1, runs.toString());
    assertReadersUndisturbed(runs.gavel);
  }

  private static void assertReadersUndisturbed(Run run) {
    assertEquals(1, run.reduceAttempts);
    assertEquals(0, run.counted);
  }

  @Test
  @Tag("slow")
  void whenGavelHearsOnlyAsTheyDie() throws Exception {
    Pair runs = compare(false, true);
    assertTrue(runs.stock.counted >= 1, runs.toString());
    assertEquals(2, runs.gavel.reduceAttempts);
    assertEquals(0, runs.gavel.counted);
  }

  private static Pair compare(boolean notice, boolean retries) throws Exception {
    try (GavelCluster gavel = new GavelCluster();
        Standalone cluster = new Standalone();
        Remote driver = cluster.driver(LeaveSteps.class, gavel)) {
      if (!retries) {
        driver.run("noFetchRetries");
      }
      driver.run("beginStock");
      Run stock = leave(cluster, driver, notice);
      driver.run("end");
      cluster.start(B);
      cluster.start(C);
      driver.run("beginUnderGavel");
      Pair runs = new Pair(stock, leave(cluster, driver, notice));
      System.out.printf("Two of three workers leave (notice %s, retries %s): %s; Gavel takes %.2f of stock's time%n",
          notice, retries, runs, (double) runs.gavel.millis / stock.millis);
      return runs;
    }
  }

  private static Run leave(Standalone cluster, Remote driver, boolean notice) throws Exception {
    driver.run("runHalfTheMaps");
    long start = System.nanoTime();
    if (notice) {
      driver.run("giveNotice");
    }
    driver.run("runHalfTheReducers");
    cluster.kill(B);
    cluster.kill(C);
    driver.run("stopShuffleServices");
    driver.run("declareGone");
    int[] counts = Arrays.stream(driver.run("finish").split(" ")).mapToInt(Integer::parseInt).toArray();
    return new Run(counts[0], counts[1], counts[2], (System.nanoTime() - start) / 1_000_000);
  }
}
