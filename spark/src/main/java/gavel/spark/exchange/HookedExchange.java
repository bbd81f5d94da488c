package gavel.spark.exchange;

import java.util.Arrays;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.spark.MapOutputStatistics;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.plans.logical.Statistics;
import org.apache.spark.sql.execution.CoalescedPartitionSpec;
import org.apache.spark.sql.execution.ShufflePartitionSpec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;
import scala.Option;
import scala.concurrent.Future;

/**
 * Spark's shuffle exchange, with hooks around its map stage.
 *
 * <p>javac refuses to extend that class, so Eclipse's compiler builds this package, before the rest. It can therefore
 * use nothing else of Gavel's.
 */
public final class HookedExchange extends ExchangeBase {
  /** Each method is given Spark's own value, or a way to compute it, as {@code stock}. */
  public interface Hooks {
    ShuffleDependency<Object, InternalRow, InternalRow> dependency(
        Supplier<ShuffleDependency<Object, InternalRow, InternalRow>> stock);

    Future<MapOutputStatistics> submit(Supplier<Future<MapOutputStatistics>> stock);

    Statistics statistics(Statistics stock);

    RDD<InternalRow> read(ShufflePartitionSpec[] partitions, Supplier<RDD<InternalRow>> stock);
  }

  private final transient ShuffleExchangeExec stock;
  private final transient Function<ShuffleExchangeExec, Hooks> findHooks;
  private transient volatile Hooks hooks;
  private transient volatile ShuffleDependency<Object, InternalRow, InternalRow> dependency;
  private transient Future<MapOutputStatistics> submitted;

  /** {@code findHooks} is called when the stage is submitted. It returns null for an exchange that is left to Spark. */
  public HookedExchange(ShuffleExchangeExec stock, Function<ShuffleExchangeExec, Hooks> findHooks) {
    super(stock);
    this.stock = stock;
    this.findHooks = findHooks;
    copyTagsFrom(stock);
  }

  /** Null if the exchange is left to Spark, or has not been submitted yet. */
  public Hooks hooks() {
    return hooks;
  }

  @Override
  public synchronized Future<MapOutputStatistics> mapOutputStatisticsFuture() {
    if (submitted == null) {
      hooks = findHooks.apply(this);
      submitted = hooks == null ? super.mapOutputStatisticsFuture() : hooks.submit(() -> super.mapOutputStatisticsFuture());
    }
    return submitted;
  }

  @Override
  public ShuffleDependency<Object, InternalRow, InternalRow> shuffleDependency() {
    // The first call comes from the submission, which holds this object's lock.
    if (dependency == null) {
      dependency = hooks == null ? super.shuffleDependency() : hooks.dependency(() -> super.shuffleDependency());
    }
    return dependency;
  }

  @Override
  public Statistics runtimeStatistics() {
    return hooks == null ? super.runtimeStatistics() : hooks.statistics(super.runtimeStatistics());
  }

  @Override
  public RDD<InternalRow> getShuffleRDD(ShufflePartitionSpec[] partitions) {
    return hooks == null ? super.getShuffleRDD(partitions) : hooks.read(partitions, () -> super.getShuffleRDD(partitions));
  }

  @Override
  public RDD<InternalRow> doExecute() {
    ShufflePartitionSpec[] each = new ShufflePartitionSpec[numPartitions()];
    Arrays.setAll(each, reducer -> new CoalescedPartitionSpec(reducer, reducer + 1, Option.empty()));
    return hooks == null ? super.doExecute() : hooks.read(each, () -> super.doExecute());
  }

  @Override
  public ShuffleExchangeExec withNewChildInternal(SparkPlan child) {
    return new HookedExchange(super.withNewChildInternal(child), findHooks);
  }

  /** Spark's makeCopy would look for a constructor that takes the node's fields, and this class has none. */
  @Override
  public SparkPlan makeCopy(Object[] fields) {
    return stock.makeCopy(fields);
  }
}
