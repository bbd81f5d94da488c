package gavel.spark.write;

import java.util.Set;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.execution.ColumnarRule;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.command.DataWritingCommandExec;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.WriteFilesExec;
import org.apache.spark.sql.internal.SQLConf;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.runtime.AbstractFunction1;
import scala.runtime.BoxedUnit;

/** Finds the writes that Gavel covers, and puts its two nodes in their plans. */
public final class Extension extends AbstractFunction1<SparkSessionExtensions, BoxedUnit> {
  static final Set<String> FORMATS = Set.of(
      "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat",
      "org.apache.spark.sql.execution.datasources.orc.OrcFileFormat",
      "org.apache.spark.sql.execution.datasources.csv.CSVFileFormat",
      "org.apache.spark.sql.execution.datasources.json.JsonFileFormat");
  private static final Set<String> STREAM_PROPERTIES =
      Set.of("sql.streaming.queryId", "spark.streaming.internal.batchTime");
  private static final Logger LOG = LoggerFactory.getLogger(Extension.class);

  @Override
  public BoxedUnit apply(SparkSessionExtensions extensions) {
    extensions.injectCheckRule(session -> plan -> {
      Shape.remember(plan);
      return BoxedUnit.UNIT;
    });
    // The last rules to see a plan, after adaptive execution has fixed its partitions.
    extensions.injectColumnar(session -> new ColumnarRule() {
      @Override
      public Rule<SparkPlan> postColumnarTransitions() {
        return new Rule<>() {
          @Override
          public SparkPlan apply(SparkPlan plan) {
            return cover(session, plan);
          }
        };
      }
    });
    return BoxedUnit.UNIT;
  }

  private static SparkPlan cover(SparkSession session, SparkPlan plan) {
    if (!(plan instanceof DataWritingCommandExec exec)) {
      return plan;
    }
    SQLConf conf = session.sessionState().conf();
    if (!conf.fileCommitProtocolClass().equals(JobProtocol.class.getName())) {
      LOG.warn("Gavel does not cover this write, since the session sets {}. It runs as in stock Spark", JobProtocol.KEY);
      return plan;
    }
    if (!(exec.cmd() instanceof InsertIntoHadoopFsRelationCommand insert && exec.child() instanceof WriteFilesExec
        && FORMATS.contains(insert.fileFormat().getClass().getName()))) {
      return plan;
    }
    // A stream restarts from its checkpoint, so its next batch would be taken for its first, and skipped.
    boolean streaming = STREAM_PROPERTIES.stream().anyMatch(key -> session.sparkContext().getLocalProperty(key) != null);
    if (streaming || !Writes.current().covers(FileWrite.output(session, insert))) {
      return plan;
    }
    // Told to append, Spark neither looks at the old output nor deletes any of it. FileWrite applies the real mode.
    InsertIntoHadoopFsRelationCommand append = new InsertIntoHadoopFsRelationCommand(insert.outputPath(),
        insert.staticPartitions(), false, insert.partitionColumns(), insert.bucketSpec(), insert.fileFormat(),
        insert.options(), insert.query(), SaveMode.Append, insert.catalogTable(), insert.fileIndex(),
        insert.outputColumnNames());
    return new GavelWriteExec(insert, new DataWritingCommandExec(append, new GavelTasksExec(exec.child())));
  }
}
