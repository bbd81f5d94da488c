package gavel.spark.hosts;

import gavel.spark.client.Client;
import java.time.Duration;
import java.util.HashSet;
import java.util.Set;
import org.apache.spark.scheduler.HealthTracker;
import org.apache.spark.scheduler.TaskSchedulerImpl;

/** Stores Spark's application-wide exclusions in Gavel as bars on the job, so that the job's next driver inherits them. */
final class Exclusions {
  private record Exclusion(String host, String executor, long expiryMillis) {}

  private final TaskSchedulerImpl scheduler;
  private final Reporter reporter;
  private final Set<Exclusion> stored = new HashSet<>();

  Exclusions(TaskSchedulerImpl scheduler, Reporter reporter) {
    this.scheduler = scheduler;
    this.reporter = reporter;
  }

  synchronized void storeNew() {
    Set<Exclusion> current = current();
    stored.retainAll(current);
    for (Exclusion exclusion : current) {
      long millisLeft = exclusion.expiryMillis - System.currentTimeMillis();
      if (millisLeft > 0 && !stored.contains(exclusion)) {
        reporter.send("ExcludeHost", request -> request.put("host", exclusion.host).put("executor", exclusion.executor)
            .put("timeout", Client.duration(Duration.ofMillis(millisLeft))).put("reason", "Spark saw failures there"));
        stored.add(exclusion);
      }
    }
  }

  private Set<Exclusion> current() {
    Set<Exclusion> all = new HashSet<>();
    // Every driver numbers its executors anew, so a bare id would exclude an unrelated executor of the next driver.
    String prefix = "epoch-" + reporter.lease().epoch() + "/";
    synchronized (scheduler) {
      if (scheduler.healthTrackerOpt().isDefined()) {
        HealthTracker tracker = scheduler.healthTrackerOpt().get();
        tracker.nodeIdToExcludedExpiryTime().iterator()
            .foreach(host -> all.add(new Exclusion(host._1(), Host.WHOLE, (Long) host._2())));
        tracker.executorIdToExcludedStatus().iterator().foreach(executor ->
            all.add(new Exclusion(executor._2().node(), prefix + executor._1(), executor._2().expiryTime())));
      }
    }
    return all;
  }
}
