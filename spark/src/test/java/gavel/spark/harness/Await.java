package gavel.spark.harness;

import java.time.Duration;
import java.util.concurrent.Callable;

/** Waits for conditions. The limit is generous, since it only matters when a test fails. */
public final class Await {
  public static final Duration LIMIT = Duration.ofMinutes(5);

  private Await() {}

  public static void until(String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.nanoTime() + LIMIT.toNanos();
    while (!condition.call()) {
      if (System.nanoTime() - deadline > 0) {
        throw new AssertionError("Timed out waiting for " + what);
      }
      Thread.sleep(50);
    }
  }
}
