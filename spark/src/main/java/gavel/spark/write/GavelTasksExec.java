package gavel.spark.write;

import gavel.spark.plan.UnaryNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.datasources.WriteFilesSpec;
import scala.reflect.ClassTag$;

/** The node below Spark's write command. It runs the tasks that are needed and publishes, and leaves Spark none. */
final class GavelTasksExec extends UnaryNode {
  private final SparkPlan child;

  GavelTasksExec(SparkPlan child) {
    this.child = child;
  }

  @Override
  public RDD<WriterCommitMessage> doExecuteWrite(WriteFilesSpec spec) {
    try {
      FileWrite.running().write(child, spec);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return sparkContext().emptyRDD(ClassTag$.MODULE$.apply(WriterCommitMessage.class));
  }

  @Override
  public RDD<InternalRow> doExecute() {
    return child.execute();
  }

  @Override
  protected SparkPlan child() {
    return child;
  }

  @Override
  protected SparkPlan withChild(SparkPlan other) {
    return new GavelTasksExec(other);
  }
}
