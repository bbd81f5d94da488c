package gavel.spark.write;

import gavel.spark.plan.Scala;
import java.io.IOException;
import java.net.URI;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.catalog.CatalogTable;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.command.CreateDataSourceTableAsSelectCommand;
import org.apache.spark.sql.execution.command.ExecutedCommandExec;
import org.apache.spark.sql.execution.command.RunnableCommand;
import scala.Option;

/**
 * Runs a CREATE TABLE AS SELECT, or a saveAsTable. If the job has made that table before, Spark would refuse the table or
 * its files, or drop them. This takes the statement as far as its write, which is then judged like any other.
 */
final class TableCreation {
  /** By name, since Hive's classes are not on every class path. */
  private static final String HIVE_COMMAND = "CreateHiveTableAsSelectCommand";
  private static final int HIVE_TABLE_FIELD = 0;
  private static final int HIVE_MODE_FIELD = 3;
  private static final int STORAGE_FIELD = 2;
  private static final int LOCATION_FIELD = 0;

  private final SparkSession session;
  private final LogicalPlan command;

  TableCreation(SparkSession session, LogicalPlan command) {
    this.session = session;
    this.command = command;
  }

  static boolean isCreation(LogicalPlan plan) {
    return plan instanceof CreateDataSourceTableAsSelectCommand || plan.nodeName().equals(HIVE_COMMAND);
  }

  void run(SparkPlan stock) throws IOException {
    Configuration hadoop = session.sessionState().newHadoopConf();
    Run run = SessionJob.of(session).run();
    run.ledger().recover(hadoop);
    if (command instanceof CreateDataSourceTableAsSelectCommand create) {
      createAfterWriting(run, create, stock);
    } else {
      createBeforeWriting(run, hadoop, stock);
    }
  }

  private void createAfterWriting(Run run, CreateDataSourceTableAsSelectCommand create, SparkPlan stock) {
    NewTable table = new NewTable(session, create.table(), create.mode());
    if (create.mode() == SaveMode.Append && table.existing() != null) {
      stock.executeCollect();
      return;
    }
    if (!table.wasMadeBefore()) {
      table.makeWithheldDrop(run);
      table.create(stock, false);
      return;
    }
    ResubmittedCatalog.install(session);
    CatalogTable definition = create.table();
    if (table.managed()) {
      // Spark checks that the given location is empty, but writes a managed table to its default one. So give it an unused one.
      URI unused = table.location().suffix("-" + UUID.randomUUID()).toUri();
      definition = Scala.with(definition, STORAGE_FIELD, Scala.with(definition.storage(), LOCATION_FIELD, Option.apply(unused)));
    }
    // In Overwrite mode, Spark accepts a location that has files. The write still follows the statement's own mode.
    table.create(new ExecutedCommandExec(new CreateDataSourceTableAsSelectCommand(definition, SaveMode.Overwrite,
        create.query(), create.outputColumnNames())), true);
    session.sessionState().catalog().refreshTable(definition.identifier());
  }

  /**
   * Hive's command can die after it has made the table, and leave it empty. So a stage is kept open meanwhile, which tells the
   * next driver that the table is this job's.
   */
  private void createBeforeWriting(Run run, Configuration hadoop, SparkPlan stock) {
    SaveMode mode = (SaveMode) command.productElement(HIVE_MODE_FIELD);
    NewTable table = new NewTable(session, (CatalogTable) command.productElement(HIVE_TABLE_FIELD), mode);
    table.makeWithheldDrop(run);
    if (mode == SaveMode.Overwrite || mode == SaveMode.Append || run.lease().finished()) {
      stock.executeCollect();
      return;
    }
    // The stage has a place of its own, so that no write reserves it.
    Entry mark = run.ledger().reserveUnfinished(table.location().suffix("/_table"), "table", true);
    try {
      CatalogTable existing = table.existing();
      if (existing == null) {
        mark.start(run.newCommitContext(mark.stage).stageAttempt(), 0, "", true);
      }
      boolean resumes = existing != null && (table.wasMadeBefore() || (mark.started() && table.isHere(existing)
          && new HadoopListing(hadoop).dataFiles(table.location().toString()).isEmpty()));
      table.create(resumes ? new ExecutedCommandExec((RunnableCommand) Scala.with(
          Scala.with(command, HIVE_TABLE_FIELD, existing), HIVE_MODE_FIELD, SaveMode.Append)) : stock, false);
      if (mark.started()) {
        run.ledger().abandon(mark);
      }
    } finally {
      run.ledger().release(mark);
    }
  }
}
