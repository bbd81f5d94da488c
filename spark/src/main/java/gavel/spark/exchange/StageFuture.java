package gavel.spark.exchange;

import org.apache.spark.ComplexFutureAction;
import org.apache.spark.FutureAction;
import org.apache.spark.MapOutputStatistics;
import scala.Option;
import scala.concurrent.Future;

/**
 * A future that completes with {@code result}, later than the map stage's job.
 * Adaptive execution can still cancel the job through it.
 */
public final class StageFuture extends ComplexFutureAction<MapOutputStatistics> {
  private final Future<MapOutputStatistics> job;

  public StageFuture(Future<MapOutputStatistics> job, Future<MapOutputStatistics> result) {
    super(submitter -> result);
    this.job = job;
  }

  @Override
  public void cancel() {
    if (job instanceof FutureAction && !job.isCompleted()) {
      ((FutureAction<?>) job).cancel();
    }
  }

  /** Only Spark 4 has this method. */
  public void cancel(Option<String> reason) {
    cancel();
  }
}
