package gavel.spark.resume;

import gavel.spark.exchange.HookedExchange;
import gavel.spark.exchange.StageFuture;
import gavel.spark.shuffle.RangeShuffle;
import gavel.spark.shuffle.SavedShuffle;
import gavel.spark.shuffle.SavedShuffle.Totals;
import gavel.spark.shuffle.SavedShuffleRDD;
import gavel.spark.shuffle.ShuffleDirectory;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;
import org.apache.spark.MapOutputStatistics;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.plans.logical.Statistics;
import org.apache.spark.sql.catalyst.plans.physical.RangePartitioning;
import org.apache.spark.sql.execution.ShufflePartitionSpec;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;
import org.apache.spark.util.ThreadUtils;
import scala.Option;
import scala.concurrent.ExecutionContext;
import scala.concurrent.Future;
import scala.concurrent.Future$;
import scala.concurrent.Promise;
import scala.concurrent.Promise$;
import scala.math.BigInt;

/** The map stage of one of a write's shuffles: its range bounds, its saved outputs if it has any, and its turn to finish. */
final class MapStage implements HookedExchange.Hooks {
  private static final ExecutionContext CALLBACKS =
      ExecutionContext.fromExecutor(ThreadUtils.newDaemonCachedThreadPool("gavel-map-stage"));

  private final Execution execution;
  private final ShuffleExchangeExec exchange;
  private volatile List<String> bounds;
  private volatile SavedShuffle saved;
  private volatile Totals totals;

  MapStage(Execution execution, ShuffleExchangeExec exchange) {
    this.execution = execution;
    this.exchange = exchange;
  }

  /** The range bounds, or null unless the shuffle partitions by range. */
  List<String> bounds() {
    return bounds;
  }

  /** A digest of the winning attempts, or null unless the shuffle is saved and has finished. */
  String savedRows() {
    return totals == null ? null : totals.winners();
  }

  @Override
  public Future<MapOutputStatistics> submit(Supplier<Future<MapOutputStatistics>> stock) {
    exchange.inputRDD(); // Waits for the stage's subqueries, whose own stages must be announced first.
    execution.order().stageStarted();
    Future<MapOutputStatistics> job;
    try {
      exchange.shuffleDependency(); // Spark would not ask yet, if the stage has no tasks.
      // Submit no job if every output was kept, since Spark logs an error for a job that has nothing to do.
      job = saved != null && saved.isComplete() ? Future$.MODULE$.successful(saved.statistics()) : stock.get();
    } catch (Exception | LinkageError e) {
      execution.order().stageFailed();
      throw e;
    }
    Promise<MapOutputStatistics> announced = Promise$.MODULE$.apply();
    job.onComplete(result -> {
      try {
        result.get();
        totals = saved == null ? null : saved.finish();
        execution.order().stageFinished(exchange, () -> announced.complete(result));
      } catch (Throwable failure) { // A failure that is not passed on would leave the query waiting for ever.
        execution.order().stageFailed();
        announced.failure(failure);
      }
      return null;
    }, CALLBACKS);
    StageFuture future = new StageFuture(job, announced.future());
    if (saved != null) {
      // Spark 3.5 lets a stage that it has dropped run on, and its tasks would fail once the write has ended.
      execution.atClose(future::cancel);
    }
    return future;
  }

  @Override
  public ShuffleDependency<Object, InternalRow, InternalRow> dependency(
      Supplier<ShuffleDependency<Object, InternalRow, InternalRow>> stock) {
    // Spark retries a barrier stage as a whole, so its outputs must not be committed one by one.
    ShuffleDirectory directory = exchange.inputRDD().isBarrier() ? null : execution.shuffles();
    boolean ranged = exchange.outputPartitioning() instanceof RangePartitioning;
    if (!ranged && directory == null) {
      return stock.get();
    }
    Fingerprint fingerprint = execution.fingerprints().ofStage(exchange.inputRDD(), exchange.child(),
        exchange.outputPartitioning(), directory == null ? null : Fingerprints.ofShuffleFormat(exchange.sparkContext().conf()));
    String key = execution.key(fingerprint);
    ShuffleDependency<Object, InternalRow, InternalRow> shuffle =
        ranged ? intoRanges(key, fingerprint.repeatable()) : stock.get();
    try {
      saved = directory == null ? null : directory.save(key + " " + bounds, shuffle, exchange, fingerprint.repeatable());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return shuffle;
  }

  private ShuffleDependency<Object, InternalRow, InternalRow> intoRanges(String key, boolean worthNoting) {
    RangeShuffle ranges = new RangeShuffle(exchange);
    InternalRow[] noted = execution.notes().getRows("bounds " + key, ranges.keyCount());
    InternalRow[] chosen = noted != null ? noted : ranges.sampleBounds();
    bounds = Notes.words(chosen);
    if (worthNoting && !execution.notes().put("bounds " + key, bounds)) {
      execution.report(Set.of("the bounds of its ranges are too large to record"));
    }
    return ranges.dependency(chosen);
  }

  @Override
  public RDD<InternalRow> read(ShufflePartitionSpec[] partitions, Supplier<RDD<InternalRow>> stock) {
    return saved == null ? stock.get() : new SavedShuffleRDD(exchange, partitions);
  }

  @Override
  public Statistics statistics(Statistics stock) {
    return totals == null ? stock
        : stock.copy(BigInt.apply(totals.dataSize()), Option.apply(BigInt.apply(totals.rows())), stock.attributeStats(),
            stock.isRuntime());
  }
}
