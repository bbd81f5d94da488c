package gavel.spark.hosts;

import gavel.spark.hosts.Host.Bar;
import java.lang.reflect.Field;
import java.util.List;
import org.apache.spark.ExecutorAllocationClient;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.ExecutorFailuresInTaskSet;
import org.apache.spark.scheduler.HealthTracker;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.util.SystemClock;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;
import scala.Tuple2;
import scala.collection.Iterator;
import scala.collection.mutable.HashMap;

/**
 * Keeps tasks off blacklisted hosts. It replaces Spark's HealthTracker, which is asked about every offer under the scheduler's
 * lock, so it also covers an executor that has only just registered.
 *
 * <p>The bars stay out of {@code excludedNodeList}. That list makes Spark turn new executors away, and a standalone Master ends
 * an application whose executors keep exiting.
 */
final class Placement extends HealthTracker {
  private static final Logger LOG = LoggerFactory.getLogger(Placement.class);
  private static final StackWalker STACK = StackWalker.getInstance(StackWalker.Option.RETAIN_CLASS_REFERENCE);
  private static final List<String> STAGE_LIMITS = List.of("task.maxTaskAttemptsPerExecutor",
      "task.maxTaskAttemptsPerNode", "stage.maxFailedTasksPerExecutor", "stage.maxFailedExecutorsPerNode");

  private final TaskSchedulerImpl scheduler;
  private final View view;
  /** Whether the user turned on Spark's exclusion after failures. If not, installing this tracker must not turn it on. */
  private final boolean onFailure;
  /** The weakest bar on any executor, as of this round of offers. */
  private Bar weakest = Bar.NONE;

  private Placement(SparkContext spark, TaskSchedulerImpl scheduler, View view, boolean onFailure) {
    // Spark checks the exclusion settings here, and their defaults fail with a low spark.task.maxFailures.
    super(spark.listenerBus(), onFailure ? spark.conf() : new SparkConf(false),
        Option.apply(scheduler.backend() instanceof ExecutorAllocationClient client ? client : null),
        new SystemClock());
    this.scheduler = scheduler;
    this.view = view;
    this.onFailure = onFailure;
  }

  /** Must precede the first job, because a task set keeps the tracker that it began with. */
  static void install(SparkContext spark, TaskSchedulerImpl scheduler, View view) throws ReflectiveOperationException {
    Field tracker = TaskSchedulerImpl.class.getDeclaredField("healthTrackerOpt");
    tracker.setAccessible(true);
    synchronized (scheduler) {
      boolean onFailure = scheduler.healthTrackerOpt().isDefined();
      if (!onFailure && spark.version().startsWith("3.")) {
        // Spark 3 excludes within stages whenever there is a tracker.
        STAGE_LIMITS.forEach(key -> spark.conf().set("spark.excludeOnFailure." + key, "" + Integer.MAX_VALUE));
      }
      tracker.set(scheduler, Option.apply(new Placement(spark, scheduler, view, onFailure)));
    }
  }

  /** Spark calls this at the start of each round of offers. */
  @Override
  public void applyExcludeOnFailureTimeout() {
    super.applyExcludeOnFailureTimeout();
    Bar found = scheduler.executorIdToHost().isEmpty() ? Bar.NONE : Bar.HARD;
    Iterator<Tuple2<String, String>> executors = scheduler.executorIdToHost().iterator();
    while (found != Bar.NONE && executors.hasNext()) {
      Tuple2<String, String> executor = executors.next();
      Bar bar = view.bar(executor._2(), executor._1());
      if (super.isNodeExcluded(executor._2()) || super.isExecutorExcluded(executor._1())) {
        bar = bar.or(Bar.SOFT);
      }
      found = bar.compareTo(found) < 0 ? bar : found;
    }
    if (found == Bar.HARD && weakest != Bar.HARD) {
      LOG.warn("Every executor is blacklisted in Gavel. Tasks will wait for a new executor, or for a host to return.");
    }
    weakest = found;
  }

  @Override
  public boolean isNodeExcluded(String host) {
    Bar bar = view.bar(host, Host.WHOLE);
    return super.isNodeExcluded(host) || bar != Bar.NONE && holds(bar, STACK.getCallerClass());
  }

  @Override
  public boolean isExecutorExcluded(String executor) {
    Option<String> host = scheduler.executorIdToHost().get(executor);
    Bar bar = host.isEmpty() ? Bar.NONE : view.bar(host.get(), executor);
    return super.isExecutorExcluded(executor) || bar != Bar.NONE && holds(bar, STACK.getCallerClass());
  }

  /**
   * Whether a bar applies, for this caller. Every bar applies while some executor has none. Otherwise only hard bars apply, and
   * only for the scheduler, which asks in order to filter offers. A TaskSetManager is not told of them, since it asks in order to
   * abort a stage that has nowhere to run.
   */
  private boolean holds(Bar bar, Class<?> asker) {
    return weakest == Bar.NONE || bar == Bar.HARD && asker != TaskSetManager.class;
  }

  @Override
  public void updateExcludedForFetchFailure(String host, String executor) {
    // A host that gave notice is not faulty, and should not still be excluded if it returns.
    if (onFailure && !view.gaveNotice(host)) {
      super.updateExcludedForFetchFailure(host, executor);
    }
  }

  @Override
  public void updateExcludedForSuccessfulTaskSet(int stage, int attempt,
      HashMap<String, ExecutorFailuresInTaskSet> failures) {
    if (onFailure) {
      super.updateExcludedForSuccessfulTaskSet(stage, attempt, failures);
    }
  }

  @Override
  public void killExcludedIdleExecutor(String executor) {
    if (onFailure) {
      super.killExcludedIdleExecutor(executor);
    }
  }
}
