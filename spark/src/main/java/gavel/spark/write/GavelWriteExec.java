package gavel.spark.write;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.command.DataWritingCommandExec;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import scala.collection.Iterator;
import scala.reflect.ClassTag$;

/** The node above Spark's write command, which decides whether that runs at all. */
final class GavelWriteExec extends PlanBase {
  private final transient InsertIntoHadoopFsRelationCommand insert;
  private final SparkPlan child;
  private boolean done;

  GavelWriteExec(InsertIntoHadoopFsRelationCommand insert, SparkPlan child) {
    this.insert = insert;
    this.child = child;
  }

  /** Like any command, it runs once however often its result is asked for. */
  @Override
  public synchronized InternalRow[] executeCollect() {
    if (!done) {
      try {
        new FileWrite(session(), insert).run(child::executeCollect, this::runAsStock);
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
      done = true;
    }
    return new InternalRow[0];
  }

  private void runAsStock() {
    GavelTasksExec tasks = (GavelTasksExec) ((DataWritingCommandExec) child).child();
    new DataWritingCommandExec(insert, tasks.child()).executeCollect();
  }

  @Override
  public RDD<InternalRow> doExecute() {
    executeCollect();
    return sparkContext().emptyRDD(ClassTag$.MODULE$.apply(InternalRow.class));
  }

  @Override
  SparkPlan child() {
    return child;
  }

  @Override
  SparkPlan withChild(SparkPlan other) {
    return new GavelWriteExec(insert, other);
  }

  @Override
  public Iterator<Object> stringArgs() {
    return Scala.<Object>seq(List.of(insert.mode())).iterator();
  }

  @Override
  public int productArity() {
    return 1;
  }

  @Override
  public Object productElement(int index) {
    return child;
  }

  @Override
  public boolean canEqual(Object other) {
    return other instanceof GavelWriteExec;
  }
}
