package gavel.spark.hosts;

import java.util.Set;
import org.apache.spark.FetchFailed;
import org.apache.spark.scheduler.CompletionEvent;
import org.apache.spark.scheduler.ExecutorDecommissionState;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;

/**
 * Keeps fetch failures from a host that gave notice out of {@code spark.stage.maxConsecutiveAttempts}.
 *
 * <p>Spark excuses a failure only if it has a decommission record for the executor that is named. A real executor may have left
 * long ago or be recommissioned, and a failure to find an unregistered output names none. So an excused failure is attributed to
 * one made-up executor, which always has such a record.
 */
final class FetchFailures {
  private static final String STAND_IN = "gavel-decommissioned";

  private final View view;
  private final Outputs outputs;
  private final Policy policy;

  FetchFailures(TaskSchedulerImpl scheduler, View view, Outputs outputs, Policy policy) {
    this.view = view;
    this.outputs = outputs;
    this.policy = policy;
    synchronized (scheduler) {
      scheduler.executorsPendingDecommission()
          .put(STAND_IN, new ExecutorDecommissionState(System.currentTimeMillis(), Option.empty()));
    }
  }

  /** Returns the event that the DAGScheduler should see. */
  CompletionEvent judge(CompletionEvent end) {
    if (!policy.excuse() || !(end.reason() instanceof FetchFailed failure)) {
      return end;
    }
    BlockManagerId source = failure.bmAddress();
    if (source == null ? !outputs.metNotice(failure.shuffleId()) : !view.gaveNotice(source.host())) {
      return end;
    }
    if (source != null) {
      // Spark will unregister only the made-up executor's outputs, and it has none. So the real host's are discarded here.
      outputs.discard(Set.of(source.host()));
    }
    BlockManagerId standIn = BlockManagerId.apply(STAND_IN, source == null ? STAND_IN : source.host(),
        source == null ? 1 : source.port(), Option.empty());
    FetchFailed excused = new FetchFailed(standIn, failure.shuffleId(), failure.mapId(), failure.mapIndex(),
        failure.reduceId(), failure.message());
    return new CompletionEvent(end.task(), excused, end.result(), end.accumUpdates(), end.metricPeaks(),
        end.taskInfo());
  }
}
