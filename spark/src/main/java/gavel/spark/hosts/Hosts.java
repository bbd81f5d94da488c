package gavel.spark.hosts;

import gavel.spark.client.Lease;
import gavel.spark.client.UnreachableException;
import java.time.Duration;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes Spark's scheduler follow Gavel's hosts. It affects only where and how often tasks run, never which commits, so
 * nothing that goes wrong here may fail the application.
 */
public final class Hosts implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Hosts.class);
  private static final Duration WATCH_WAIT = Duration.ofSeconds(2);
  private static final long WATCH_PAUSE_MILLIS = 50;
  private static final long REPORT_PAUSE_MILLIS = 250;

  private final SparkContext spark;
  private final Lease lease;
  private final Policy policy;
  /** One thread each to watch hosts, to report and to ask for executors, so that none waits for another's call. */
  private final ScheduledExecutorService threads = Executors.newScheduledThreadPool(3, task -> {
    Thread thread = new Thread(task, "gavel-hosts");
    thread.setDaemon(true);
    return thread;
  });
  private volatile Exclusions exclusions;

  /** Runs before the scheduler exists, so {@code spark.conf()} can still be changed. */
  public Hosts(SparkContext spark, Lease lease) {
    this.spark = spark;
    this.lease = lease;
    this.policy = Policy.adopt(spark.conf());
  }

  /** Runs once the scheduler exists, before any job. */
  public void start() {
    try {
      follow((TaskSchedulerImpl) spark.taskScheduler());
    } catch (ReflectiveOperationException | RuntimeException | LinkageError e) {
      LOG.error("Gavel cannot follow hosts under Spark {}, whose scheduler it does not know", spark.version(), e);
    }
  }

  private void follow(TaskSchedulerImpl scheduler) throws ReflectiveOperationException {
    View view = new View(lease, scheduler);
    Reporter reporter = new Reporter(lease);
    Jobs jobs = new Jobs(scheduler.mapOutputTracker());
    Outputs outputs = new Outputs(scheduler, view, policy);
    Tap tap = new Tap(spark.dagScheduler(), jobs, outputs, new FetchFailures(scheduler, view, outputs, policy));
    Drains drains = new Drains(scheduler, view, jobs, outputs, tap, reporter);
    Replacements replacements = new Replacements(scheduler, view, policy);
    // Load the hosts now, so that even the first task respects the existing bars.
    outputs.hostsChanged(view.catchUp(Duration.ZERO));
    if (!spark.isLocal()) { // A local application has nowhere else to go.
      Placement.install(spark, scheduler, view);
    }
    spark.dagScheduler().eventProcessLoop_$eq(tap);
    exclusions = new Exclusions(scheduler, reporter);

    repeat(WATCH_PAUSE_MILLIS, () -> outputs.hostsChanged(view.catchUp(WATCH_WAIT)));
    repeat(REPORT_PAUSE_MILLIS, () -> {
      jobs.forgetEnded();
      drains.releaseDone();
      exclusions.storeNew();
    });
    if (!spark.isLocal()) {
      repeat(REPORT_PAUSE_MILLIS, replacements::requestIfStalled);
    }
  }

  private void repeat(long pauseMillis, Runnable step) {
    threads.scheduleWithFixedDelay(() -> attempt(step), 0, pauseMillis, TimeUnit.MILLISECONDS);
  }

  private static void attempt(Runnable step) {
    try {
      step.run();
    } catch (UnreachableException e) {
      LOG.debug("A report on hosts will be sent later", e); // The view warns of an outage, once.
    } catch (RuntimeException | LinkageError e) {
      LOG.error("Gavel could not follow hosts", e);
    }
  }

  /** Runs before the lease is released, even if {@link #start} never did. */
  @Override
  public void close() {
    threads.shutdownNow();
    if (exclusions != null) {
      attempt(exclusions::storeNew); // The last stage may have caused an exclusion.
    }
  }
}
