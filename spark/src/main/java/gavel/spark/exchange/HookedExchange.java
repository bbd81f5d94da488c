package gavel.spark.exchange;

import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.spark.MapOutputStatistics;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.plans.logical.Statistics;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;
import scala.concurrent.Future;

/**
 * Spark's shuffle exchange, with hooks around its map stage.
 *
 * <p>javac refuses to extend that class, so Eclipse's compiler builds this package, before the rest. It can therefore
 * use nothing else of Gavel's.
 */
public final class HookedExchange extends ExchangeBase {
  /** Each method is given what Spark would have used. */
  public interface Hooks {
    ShuffleDependency<Object, InternalRow, InternalRow> dependency(
        Supplier<ShuffleDependency<Object, InternalRow, InternalRow>> stock);

    Future<MapOutputStatistics> submit(Supplier<Future<MapOutputStatistics>> stock);

    Statistics statistics(Statistics stock);
  }

  private final transient ShuffleExchangeExec stock;
  private final transient Function<ShuffleExchangeExec, Hooks> findHooks;
  private transient volatile Hooks hooks;
  private transient volatile ShuffleDependency<Object, InternalRow, InternalRow> dependency;
  private transient Future<MapOutputStatistics> submitted;

  /** The function is called when the stage is submitted. It gives null for an exchange that is left to Spark. */
  public HookedExchange(ShuffleExchangeExec stock, Function<ShuffleExchangeExec, Hooks> findHooks) {
    super(stock);
    this.stock = stock;
    this.findHooks = findHooks;
    copyTagsFrom(stock);
  }

  /** Null if there are none, or none yet. */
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
  public ShuffleExchangeExec withNewChildInternal(SparkPlan child) {
    return new HookedExchange(super.withNewChildInternal(child), findHooks);
  }

  /** Spark would look for a constructor that takes the fields. */
  @Override
  public SparkPlan makeCopy(Object[] fields) {
    return stock.makeCopy(fields);
  }
}
