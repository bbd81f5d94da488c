package gavel.spark.write;

import gavel.spark.plan.Scala;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.V2CreateTableAsSelectPlan;
import org.apache.spark.sql.catalyst.plans.logical.V2WriteCommand;
import org.apache.spark.sql.execution.command.CreateDataSourceTableAsSelectCommand;
import org.apache.spark.sql.execution.datasources.DataSource;
import org.apache.spark.sql.execution.datasources.InsertIntoDataSourceCommand;
import org.apache.spark.sql.execution.datasources.SaveIntoDataSourceCommand;
import org.apache.spark.sql.execution.datasources.jdbc.JDBCRelation;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.CreatableRelationProvider;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Names in the log each write that runs as in stock Spark. */
final class Uncovered {
  private static final Logger LOG = LoggerFactory.getLogger(Uncovered.class);
  private static final String DELTA_CHANGES = "org\\.apache\\.spark\\.sql\\.delta\\.commands\\.(MergeInto|Update|Delete)Command";

  private Uncovered() {}

  static void warn(Object destination) {
    LOG.warn("Gavel does not cover the write to {}. It runs as in stock Spark, and a resubmitted application will repeat it",
        destination);
  }

  /** Warns of a command that writes without Spark's file writer. Returns whether the plan is such a command. */
  static boolean warnIfConnector(LogicalPlan plan, SQLConf conf) {
    String destination = destination(plan, conf);
    if (destination != null) {
      warn(destination);
    }
    return destination != null;
  }

  /**
   * Names the destination by its table or path. It leaves out the other options, such as a JDBC URL, which may hold a password.
   */
  private static String destination(LogicalPlan plan, SQLConf conf) {
    if (plan instanceof SaveIntoDataSourceCommand save) {
      String name = Scala.sorted(save.options()).entrySet().stream().filter(option -> option.getKey().matches("(?i)dbtable|path"))
          .map(option -> option.getValue() + " ").findFirst().orElse("");
      return name + "by " + save.dataSource().getClass().getSimpleName();
    } else if (plan instanceof InsertIntoDataSourceCommand insert) {
      BaseRelation relation = insert.logicalRelation().relation();
      return (relation instanceof JDBCRelation jdbc ? jdbc.jdbcOptions().tableOrQuery() + " " : "")
          + "by " + relation.getClass().getSimpleName();
    } else if (plan instanceof CreateDataSourceTableAsSelectCommand create) {
      Class<?> provider = DataSource.lookupDataSource(create.table().provider().get(), conf);
      return CreatableRelationProvider.class.isAssignableFrom(provider)
          ? create.table().identifier() + " by " + provider.getSimpleName() : null;
    } else if (plan instanceof V2WriteCommand write) {
      return write.table().name() + " by " + plan.nodeName();
    } else if (plan instanceof V2CreateTableAsSelectPlan create) {
      return create.tableName() + " by " + plan.nodeName();
    }
    return plan.getClass().getName().matches(DELTA_CHANGES) ? "a Delta table by " + plan.nodeName() : null;
  }
}
