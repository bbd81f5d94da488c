package gavel.spark.write;

import gavel.spark.plan.Scala;
import gavel.spark.resume.Draws;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.ReturnAnswer;
import org.apache.spark.sql.catalyst.trees.TreeNodeTag;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.SparkStrategy;
import org.apache.spark.sql.execution.command.DataWritingCommandExec;
import org.apache.spark.sql.execution.command.ExecutedCommandExec;
import org.apache.spark.sql.execution.command.RunnableCommand;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.WriteFiles;
import org.apache.spark.sql.execution.datasources.WriteFilesExec;

/** Finds the writes that Gavel covers, and puts a node above and one below Spark's command in their plans. */
final class Planner extends SparkStrategy {
  private static final Set<String> STREAM_PROPERTIES = Set.of("sql.streaming.queryId", "spark.streaming.internal.batchTime");
  private static final TreeNodeTag<Draws> DRAWS = new TreeNodeTag<>("gavel_draws");
  /** Marks the command between the two nodes, which adaptive execution plans again after each stage. */
  private static final TreeNodeTag<Boolean> COVERED = new TreeNodeTag<>("gavel_covered");

  private final SparkSession session;

  Planner(SparkSession session) {
    this.session = session;
  }

  /** Runs before caches take the place of subplans, and before the optimizer turns the current time into a constant. */
  static LogicalPlan normalize(SparkSession session, LogicalPlan plan) {
    if (plan instanceof InsertIntoHadoopFsRelationCommand) {
      if (plan.getTagValue(COVERED).isDefined()) {
        return plan;
      }
      Draws draws = new Draws(session, plan);
      LogicalPlan drawn = draws.plan();
      drawn.setTagValue(DRAWS, draws);
      return drawn;
    }
    List<LogicalPlan> children = Scala.list(plan.children());
    return !plan.exists(InsertIntoHadoopFsRelationCommand.class::isInstance) ? Draws.use(plan)
        : plan.withNewChildren(Scala.seq(children.stream().map(child -> normalize(session, child)).toList()));
  }

  @Override
  public scala.collection.immutable.List<SparkPlan> apply(LogicalPlan plan) {
    try {
      return Scala.seq(Writes.installed() ? plan(plan) : List.of());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private List<SparkPlan> plan(LogicalPlan plan) throws IOException {
    if (plan instanceof ReturnAnswer root) {
      Writes.current().readLog().note(session, root.child());
    } else if (plan instanceof InsertIntoHadoopFsRelationCommand insert) {
      if (insert.getTagValue(COVERED).isEmpty()) {
        Output output = new Output(session, insert);
        if (covers(insert, output)) {
          return List.of(cover(insert, output));
        }
        if (!draws(insert).useAsPlanned()) {
          throw new IllegalStateException("The write to " + output.path() + " shares a random seed with one that Gavel "
              + "began to resume at the same moment. Run it again");
        }
      }
    } else if (!Uncovered.warnIfConnector(plan, session.sessionState().conf()) && TableCreation.isCreation(plan) && !inStream()) {
      return List.of(new Command("GavelCreateTable", new ExecutedCommandExec((RunnableCommand) plan),
          node -> new TableCreation(session, plan).run(node.child())));
    }
    return List.of();
  }

  /** {@link JobProtocol} warns of the writes that this leaves to Spark, unless the session has replaced it. */
  private boolean covers(InsertIntoHadoopFsRelationCommand insert, Output output) throws IOException {
    if (!session.sessionState().conf().fileCommitProtocolClass().equals(JobProtocol.class.getName())) {
      Uncovered.warn(output.path() + ", since the session sets " + JobProtocol.KEY);
      return false;
    }
    if (!(insert.query() instanceof WriteFiles) || inStream() || !Writes.current().covers(output.path(), output.hadoop())) {
      return false;
    }
    if (output.reachesElsewhere()) {
      SessionJob job = SessionJob.of(session);
      job.run().confirmLease();
      return job.hasCandidates(output.path(), output.target());
    }
    return true;
  }

  /**
   * Streams are not covered. A stream restarts from its checkpoint, so its next batch would be taken for its first, and skipped.
   */
  private boolean inStream() {
    return STREAM_PROPERTIES.stream().anyMatch(key -> session.sparkContext().getLocalProperty(key) != null);
  }

  private SparkPlan cover(InsertIntoHadoopFsRelationCommand insert, Output output) {
    Draws draws = draws(insert);
    return new Command("GavelWrite", planLater(asAppend(insert)),
        node -> new FileWrite(session, insert, output, draws, node).run());
  }

  /** The tag is lost if another extension's rule makes the command anew. */
  private Draws draws(InsertIntoHadoopFsRelationCommand insert) {
    return insert.getTagValue(DRAWS).getOrElse(() -> new Draws(session,
        insert.query() instanceof WriteFiles files ? insert.withNewChildren(Scala.seq(List.of(files.child()))) : insert));
  }

  /** Told to append, Spark neither looks at the old output nor deletes any of it. FileWrite applies the real mode. */
  static InsertIntoHadoopFsRelationCommand asAppend(InsertIntoHadoopFsRelationCommand insert) {
    InsertIntoHadoopFsRelationCommand append = new InsertIntoHadoopFsRelationCommand(insert.outputPath(),
        insert.staticPartitions(), false, insert.partitionColumns(), insert.bucketSpec(), insert.fileFormat(),
        insert.options(), insert.query(), SaveMode.Append, insert.catalogTable(), insert.fileIndex(),
        insert.outputColumnNames());
    append.setTagValue(COVERED, true);
    return append;
  }

  static SparkPlan addTasksNode(SparkPlan plan) {
    if (plan instanceof Command command) {
      return command.withNewChildren(Scala.seq(List.of(addTasksNode(command.child()))));
    }
    if (!(plan instanceof DataWritingCommandExec exec) || ((LogicalPlan) exec.cmd()).getTagValue(COVERED).isEmpty()) {
      return plan;
    }
    if (!(exec.child() instanceof WriteFilesExec)) {
      throw new IllegalStateException("Gavel cannot cover a write whose files another extension writes with "
          + exec.child().nodeName() + ". Turn that writer off, or leave this file system out of spark.gavel.schemes");
    }
    return exec.withNewChildren(Scala.seq(List.of(new GavelTasksExec(exec.child()))));
  }
}
