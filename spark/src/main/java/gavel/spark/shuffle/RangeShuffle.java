package gavel.spark.shuffle;

import gavel.spark.plan.Fields;
import gavel.spark.plan.Scala;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import org.apache.commons.collections4.IteratorUtils;
import org.apache.spark.PartitionIdPassthrough;
import org.apache.spark.RangePartitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkContext;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.BoundReference;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.SortOrder;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.expressions.codegen.LazilyGeneratedOrdering;
import org.apache.spark.sql.catalyst.plans.physical.RangePartitioning;
import org.apache.spark.sql.execution.SQLExecution;
import org.apache.spark.sql.execution.UnsafeRowSerializer;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;
import org.apache.spark.sql.execution.metric.SQLMetric;
import org.apache.spark.sql.execution.metric.SQLMetrics;
import scala.Product2;
import scala.Tuple2;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/** A range shuffle whose bounds are given. Spark's own would sample new bounds each time. */
public final class RangeShuffle {
  private static final ClassTag<InternalRow> ROW = ClassTag$.MODULE$.apply(InternalRow.class);
  private static final String BOUNDS = "rangeBounds";

  private final ShuffleExchangeExec exchange;
  private final RangePartitioning partitioning;
  private final List<Expression> keys = new ArrayList<>();
  private final List<SortOrder> orderOfKeys = new ArrayList<>();

  public RangeShuffle(ShuffleExchangeExec exchange) {
    this.exchange = exchange;
    this.partitioning = (RangePartitioning) exchange.outputPartitioning();
    for (SortOrder order : Scala.list(partitioning.ordering())) {
      orderOfKeys.add(new SortOrder(new BoundReference(keys.size(), order.dataType(), order.nullable()), order.direction(),
          order.nullOrdering(), Scala.seq(List.of())));
      keys.add(order.child());
    }
  }

  public int keyCount() {
    return keys.size();
  }

  /** Runs a job over the whole input. */
  public InternalRow[] sampleBounds() {
    return (InternalRow[]) Fields.get(RangePartitioner.class, partitioner(partitioning.numPartitions()), BOUNDS);
  }

  public ShuffleDependency<Object, InternalRow, InternalRow> dependency(InternalRow[] bounds) {
    RangePartitioner<InternalRow, Object> ranges = partitioner(1); // One range needs no sample.
    Fields.set(RangePartitioner.class, ranges, BOUNDS, bounds);
    SQLMetric partitions = exchange.longMetric("numPartitions");
    partitions.set(ranges.numPartitions());
    SparkContext spark = exchange.sparkContext();
    SQLMetrics.postDriverMetricUpdates(spark, spark.getLocalProperty(SQLExecution.EXECUTION_ID_KEY()),
        Scala.seq(List.of(partitions)));
    return SparkLine.dependency(withKeys((key, row) -> new Tuple2<>(ranges.getPartition(key), row)),
        new PartitionIdPassthrough(ranges.numPartitions()),
        new UnsafeRowSerializer(exchange.child().output().size(), exchange.longMetric("dataSize")),
        ShuffleExchangeExec.createShuffleWriteProcessor(exchange.metrics()), exchange.conf());
  }

  private RangePartitioner<InternalRow, Object> partitioner(int partitions) {
    RDD<Product2<InternalRow, Object>> sampled = withKeys((key, row) -> new Tuple2<>(key.copy(), null));
    return new RangePartitioner<>(partitions, sampled, true, exchange.conf().rangeExchangeSampleSizePerPartition(),
        new LazilyGeneratedOrdering(Scala.seq(orderOfKeys)), ROW);
  }

  private <T> RDD<T> withKeys(Pairing<T> pairing) {
    scala.collection.immutable.List<Expression> expressions = Scala.seq(keys);
    scala.collection.immutable.List<Attribute> columns = Scala.seq(Scala.list(exchange.child().output()));
    return JavaRDD.fromRDD(exchange.inputRDD(), ROW).<T>mapPartitions(rows -> {
      UnsafeProjection key = UnsafeProjection.create(expressions, columns);
      return IteratorUtils.transformedIterator(rows, row -> pairing.of(key.apply(row), row));
    }).rdd();
  }

  private interface Pairing<T> extends Serializable {
    T of(InternalRow key, InternalRow row);
  }
}
