package gavel.spark.write;

import gavel.spark.plan.Fields;
import java.util.Set;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.catalog.CatalogTable;
import org.apache.spark.sql.catalyst.catalog.ExternalCatalog;
import org.apache.spark.sql.catalyst.catalog.ExternalCatalogWithListener;
import org.apache.spark.sql.catalyst.catalog.SessionCatalog;
import org.apache.spark.sql.execution.command.CreateDataSourceTableAsSelectCommand;

/**
 * A session's catalog in a job that may have made tables before. If a table exists, saveAsTable fails or drops it before it has a
 * plan that any extension could see. So this catalog tells saveAsTable that the table does not exist, and the statement goes on
 * to a {@link TableCreation}. It tells Spark's command the same while the creation is resumed. All other callers see the real
 * catalog.
 */
final class ResubmittedCatalog extends ExternalCatalogWithListener {
  private static final Set<String> SAVE_AS_TABLE = Set.of("org.apache.spark.sql.DataFrameWriter",
      "org.apache.spark.sql.classic.DataFrameWriter", "org.apache.spark.sql.execution.command.SaveAsV1TableCommand");

  private final SparkSession session;

  private ResubmittedCatalog(ExternalCatalog catalog, SparkSession session) {
    super(catalog);
    this.session = session;
  }

  /** A saveAsTable needs a DataFrame, so it is enough to call this whenever a plan is analyzed. */
  static void installIfNeeded(SparkSession session) {
    if (Writes.installed() && (Writes.current().runs().ofContext().isResubmission()
        || Writes.current().runs().namesJob(session))) {
      install(session);
    }
  }

  static void install(SparkSession session) {
    SessionCatalog catalog = session.sessionState().catalog();
    ExternalCatalog external = catalog.externalCatalog();
    if (!(external instanceof ResubmittedCatalog)) {
      Fields.set(SessionCatalog.class, catalog, "externalCatalog", new ResubmittedCatalog(external, session));
    }
  }

  @Override
  public boolean tableExists(String database, String table) {
    if (!super.tableExists(database, table)) {
      return false;
    }
    String caller = caller();
    if (caller.equals(CreateDataSourceTableAsSelectCommand.class.getName())) {
      return !NewTable.isHiddenFromThisThread();
    }
    return !(SAVE_AS_TABLE.contains(caller) && Writes.installed() && NewTable.isPending(session, getTable(database, table)));
  }

  @Override
  @SuppressWarnings("deprecation") // Spark 3.5 lacks the method that Spark 4 prefers.
  public void createTable(CatalogTable table, boolean ignoreIfExists) {
    String name = table.identifier().table();
    if (!NewTable.isHiddenFromThisThread() || !super.tableExists(table.database(), name)) {
      super.createTable(table, ignoreIfExists);
    } else if (!getTable(table.database(), name).schema().catalogString().equals(table.schema().catalogString())) {
      // The application has altered the table since it made it, and will do so again.
      alterTableDataSchema(table.database(), name, table.dataSchema());
    }
  }

  @Override
  public ExternalCatalog unwrapped() {
    return super.unwrapped() instanceof ExternalCatalogWithListener shared ? shared.unwrapped() : super.unwrapped();
  }

  private static String caller() {
    return StackWalker.getInstance().walk(frames -> frames.map(StackWalker.StackFrame::getClassName)
        .filter(name -> !name.equals(ResubmittedCatalog.class.getName()) && !name.equals(SessionCatalog.class.getName()))
        .findFirst().orElse(""));
  }
}
