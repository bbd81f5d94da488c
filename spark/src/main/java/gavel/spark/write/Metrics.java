package gavel.spark.write;

import gavel.spark.plan.Scala;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.sql.execution.SQLExecution;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec;
import org.apache.spark.sql.execution.datasources.BasicWriteJobStatsTracker;
import org.apache.spark.sql.execution.datasources.WriteFilesSpec;
import org.apache.spark.sql.execution.datasources.WriteJobStatsTracker;
import org.apache.spark.sql.execution.metric.SQLMetric;
import org.apache.spark.sql.execution.metric.SQLMetrics;

/**
 * What a write reported beside its files, bytes and rows, so that it can report the same when it is skipped.
 *
 * @param partitions how many partition directories it wrote
 * @param observed as {@link Observations} takes them
 */
record Metrics(int partitions, Map<Integer, byte[]> observed) {
  /** Sets the command's metrics, which include the work of earlier drivers. Spark's command posts them when it ends. */
  void set(WriteFilesSpec spec, Staged staged) {
    for (WriteJobStatsTracker tracker : Scala.list(spec.description().statsTrackers())) {
      if (tracker instanceof BasicWriteJobStatsTracker basic) {
        set(basic.driverSideMetrics(), staged.files().size(), staged.bytes(), staged.rows().count());
      }
    }
  }

  /** Posts the recorded metrics for a command that is skipped. */
  void post(SparkPlan command, Receipt receipt) {
    SparkPlan root = command instanceof AdaptiveSparkPlanExec adaptive ? adaptive.executedPlan() : command;
    List<SQLMetric> metrics = set(root.metrics(), receipt.files(), receipt.evidence().bytes(), receipt.evidence().rows().count());
    SparkContext spark = Writes.current().spark();
    SQLMetrics.postDriverMetricUpdates(spark, spark.getLocalProperty(SQLExecution.EXECUTION_ID_KEY()), Scala.seq(metrics));
  }

  private List<SQLMetric> set(scala.collection.Map<String, SQLMetric> metrics, long files, long bytes, long rows) {
    Map<String, Long> values = Map.of("numFiles", files, "numOutputBytes", bytes, "numOutputRows", rows, "numParts",
        (long) partitions);
    values.forEach((name, value) -> metrics.apply(name).set((long) value));
    return values.keySet().stream().map(metrics::apply).toList();
  }
}
