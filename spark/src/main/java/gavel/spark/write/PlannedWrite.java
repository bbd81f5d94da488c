package gavel.spark.write;

import gavel.spark.plan.Plans;
import gavel.spark.resume.Draws;
import gavel.spark.resume.Resumption;
import gavel.spark.rule.Digest;
import gavel.spark.rule.Query.Part;
import gavel.spark.rule.Query.Visibility;
import gavel.spark.rule.Write;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.CollectMetrics;
import org.apache.spark.sql.execution.CommandExecutionMode;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.execution.SQLExecution;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.columnar.InMemoryTableScanExec;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import scala.Option;

/** The plan of Spark's own command for a write. It is made again to replay a clock, or to replace a lost shuffle. */
final class PlannedWrite implements Resumption.Write {
  private final SparkSession session;
  private final Write write;
  private final Path output;
  private final Draws draws;
  private final Command parent;
  private QueryExecution again;

  PlannedWrite(SparkSession session, Write write, Path output, Draws draws, Command parent) {
    this.session = session;
    this.write = write;
    this.output = output;
    this.draws = draws;
    this.parent = parent;
  }

  @Override
  public Path output() {
    return output;
  }

  @Override
  public String likeness() {
    return write.likeness();
  }

  @Override
  public String input() {
    boolean cached = Plans.nodesAboveCaches(plan()).stream().anyMatch(InMemoryTableScanExec.class::isInstance);
    return cached || write.query().visibility() == Visibility.PARTIAL ? null
        : Digest.of(write.files() + " " + write.query().parts().get(Part.DRIVER_ROWS));
  }

  @Override
  public Draws draws() {
    return draws;
  }

  @Override
  public SparkPlan plan() {
    return parent.child();
  }

  @Override
  public boolean planAgain() {
    InsertIntoHadoopFsRelationCommand insert = Planner.asAppend((InsertIntoHadoopFsRelationCommand) draws.plan());
    QueryExecution planned = session.sessionState().executePlan(insert, CommandExecutionMode.SKIP());
    if (!new Sources(session, insert.query(), planned.executedPlan()).files().equals(write.files())) {
      return false;
    }
    again = planned;
    parent.replaceChild(planned.executedPlan());
    return true;
  }

  @Override
  public void execute() {
    // Spark's UI shows a new plan only under an execution id of its own. A query with an Observation is not given one, since the
    // Observation would end with the first such execution.
    if (again == null || Plans.nodes(draws.analyzed()).stream().anyMatch(CollectMetrics.class::isInstance)) {
      plan().executeCollect();
    } else {
      SQLExecution.withNewExecutionId(again, Option.empty(), plan()::executeCollect);
    }
  }
}
