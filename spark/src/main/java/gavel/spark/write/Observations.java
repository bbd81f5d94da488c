package gavel.spark.write;

import gavel.spark.plan.Fields;
import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.CatalystTypeConverters;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.catalyst.plans.logical.CollectMetrics;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.CollectMetricsExec;
import org.apache.spark.sql.execution.CollectMetricsExec$;
import org.apache.spark.sql.execution.SparkPlan;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Function1;
import scala.Tuple2;

/** The results of a query's {@code observe} calls. They are kept by position, since Spark makes up most of their names. */
final class Observations {
  private static final Logger LOG = LoggerFactory.getLogger(Observations.class);
  /** The limit for all results. They share a receipt's 64 KiB with the list of inputs. */
  private static final int MAX_BYTES = 16 << 10;

  private final List<String> names;

  Observations(LogicalPlan query) {
    names = Plans.nodes(query).stream().filter(CollectMetrics.class::isInstance)
        .map(node -> ((CollectMetrics) node).name()).distinct().toList();
  }

  /** Takes a plan that has run. Gives null if the results are too large to keep. */
  Map<Integer, byte[]> take(SparkPlan plan) {
    Map<Integer, byte[]> taken = new TreeMap<>();
    if (!names.isEmpty()) {
      for (Tuple2<String, Row> result : Scala.list(CollectMetricsExec$.MODULE$.collect(plan).iterator())) {
        Row row = result._2();
        Object internal = CatalystTypeConverters.createToCatalystConverter(row.schema()).apply(row);
        taken.put(names.indexOf(result._1()), UnsafeProjection.create(row.schema()).apply((InternalRow) internal).getBytes());
      }
    }
    return taken.values().stream().mapToLong(bytes -> bytes.length).sum() > MAX_BYTES ? null : taken;
  }

  /** Makes a plan that has not run give these results to Spark's listeners. {@code taken} is null if none were kept. */
  void replay(Map<Integer, byte[]> taken, SparkPlan plan) {
    if (names.isEmpty()) {
      return;
    }
    if (taken == null) {
      LOG.error("Gavel has not kept the results of {} for the write that it skipped. They are reported as if the write had "
          + "no rows", names);
      return;
    }
    for (SparkPlan node : Plans.nodes(plan)) {
      if (node instanceof CollectMetricsExec collector && taken.containsKey(names.indexOf(collector.name()))) {
        byte[] bytes = taken.get(names.indexOf(collector.name()));
        UnsafeRow internal = new UnsafeRow(collector.metricsSchema().size());
        internal.pointTo(bytes, bytes.length);
        Row row = (Row) CatalystTypeConverters.createToScalaConverter(collector.metricsSchema()).apply(internal);
        collector.collectedMetrics(); // The field is lazy, and would be set again at its first use.
        Fields.set(CollectMetricsExec.class, collector, "toRowConverter", (Function1<InternalRow, Row>) empty -> row);
      }
    }
  }
}
