package gavel.spark.write;

import gavel.spark.rule.Target;
import gavel.spark.rule.Target.Mode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.catalog.CatalogTable;
import org.apache.spark.sql.catalyst.catalog.CatalogTableType;
import org.apache.spark.sql.catalyst.catalog.SessionCatalog;
import org.apache.spark.sql.execution.SparkPlan;

/** The table of a CREATE TABLE AS SELECT or a saveAsTable, as the write within that statement needs to know it. */
final class NewTable {
  private static final ThreadLocal<NewTable> CURRENT = new ThreadLocal<>();

  private final SparkSession session;
  private final SessionCatalog catalog;
  private final CatalogTable definition;
  private final SaveMode mode;
  private final Path location;
  private boolean hidden;

  NewTable(SparkSession session, CatalogTable definition, SaveMode mode) {
    this.session = session;
    this.definition = definition;
    this.mode = mode;
    catalog = session.sessionState().catalog();
    location = qualified(session, managed() ? catalog.defaultTablePath(definition.identifier()) : definition.location());
  }

  /** The table that this thread is creating, if it has that location, or null. */
  static NewTable at(Path output) {
    NewTable current = CURRENT.get();
    return current != null && current.location.equals(output) ? current : null;
  }

  static boolean isHiddenFromThisThread() {
    return CURRENT.get() != null && CURRENT.get().hidden;
  }

  /** Whether the job may have made that table, and the application has not reached that write yet. */
  static boolean isPending(SparkSession session, CatalogTable table) {
    return table.storage().locationUri().isDefined() && isPending(session, qualified(session, table.location()), true);
  }

  private static boolean isPending(SparkSession session, Path location, boolean evenWithoutEvidence) {
    Target anyMode = new Target(location.toString(), location.toString(), Mode.APPEND, Target.Kind.NEW_TABLE);
    return SessionJob.of(session).candidates(location, anyMode).stream()
        .anyMatch(write -> write.evidence() == null ? evenWithoutEvidence : write.evidence().target().createsTable());
  }

  /**
   * Whether the table or its files are there because this job has made them before. A record without evidence may belong to an
   * insert, so it counts only where Spark would otherwise fail.
   */
  boolean wasMadeBefore() {
    CatalogTable existing = existing();
    return (existing == null || isHere(existing))
        && isPending(session, location, existing == null || mode == SaveMode.ErrorIfExists);
  }

  /** The table that has this name now, or null. */
  CatalogTable existing() {
    return catalog.tableExists(definition.identifier())
        ? catalog.getTempViewOrPermanentTableMetadata(catalog.qualifyIdentifier(definition.identifier())) : null;
  }

  boolean isHere(CatalogTable table) {
    return table.storage().locationUri().isDefined() && qualified(session, table.location()).equals(location);
  }

  /** Runs Spark's command. If the table is hidden, {@link ResubmittedCatalog} keeps that command from seeing it. */
  void create(SparkPlan command, boolean hide) {
    hidden = hide;
    CURRENT.set(this);
    try {
      command.executeCollect();
    } finally {
      CURRENT.remove();
    }
  }

  /** Drops the table after all, for a saveAsTable whose own drop {@link ResubmittedCatalog} had prevented. */
  void makeWithheldDrop(Run run) {
    CatalogTable existing = existing();
    if (mode == SaveMode.Overwrite && existing != null && isPending(session, existing)) {
      run.confirmLease();
      drop();
    }
  }

  /**
   * Call this only when the write is about to publish, and has confirmed its lease. Spark's command then creates the table again.
   */
  void dropIfReplaced(boolean definitionChanged) {
    if (hidden && (definitionChanged || mode == SaveMode.Overwrite)) {
      drop();
    }
  }

  private void drop() {
    catalog.dropTable(definition.identifier(), true, false);
  }

  boolean hidden() {
    return hidden;
  }

  Path location() {
    return location;
  }

  boolean managed() {
    return definition.tableType().equals(CatalogTableType.MANAGED());
  }

  /** The statement's mode, given that of the write within it. */
  Mode mode(Mode ofWrite) {
    return switch (mode) {
      case Append -> Mode.APPEND;
      case ErrorIfExists -> Mode.ERROR_IF_EXISTS;
      case Ignore -> Mode.IGNORE;
      default -> managed() ? Mode.OVERWRITE : ofWrite;
    };
  }

  private static Path qualified(SparkSession session, URI location) {
    Path path = new Path(location);
    try {
      return path.getFileSystem(session.sessionState().newHadoopConf()).makeQualified(path);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
