package gavel.spark.write;

import gavel.spark.plan.Scala;
import gavel.spark.publish.Destination;
import gavel.spark.publish.Layout;
import gavel.spark.publish.Scope;
import gavel.spark.rule.DataFile;
import gavel.spark.rule.Paths;
import gavel.spark.rule.Target;
import gavel.spark.rule.Target.Kind;
import gavel.spark.rule.Target.Mode;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.catalog.ExternalCatalogUtils;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.errors.QueryCompilationErrors;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;

/** A write's output directory, and what its save mode does there. Files are named relative to the directory. */
final class Output {
  private final InsertIntoHadoopFsRelationCommand insert;
  private final Configuration hadoop;
  private final Path path;
  private final Store store;
  private final Partitions partitions;
  /** Null unless this is the write of a statement that creates a table. */
  private final NewTable newTable;

  Output(SparkSession session, InsertIntoHadoopFsRelationCommand insert) throws IOException {
    this.insert = insert;
    hadoop = session.sessionState().newHadoopConfWithOptions(insert.options());
    path = insert.outputPath().getFileSystem(hadoop).makeQualified(insert.outputPath());
    store = Store.of(path, hadoop);
    partitions = new Partitions(session, insert, path, store);
    newTable = NewTable.at(path);
  }

  Path path() {
    return path;
  }

  Configuration hadoop() {
    return hadoop;
  }

  Store store() {
    return store;
  }

  Destination destination() {
    return Destination.of(path, store);
  }

  NewTable newTable() {
    return newTable;
  }

  Target target() {
    return new Target(path.toString(), uri(scope()), newTable == null ? modeOfCommand() : newTable.mode(modeOfCommand()),
        newTable != null ? Kind.NEW_TABLE : insert.catalogTable().isDefined() ? Kind.TABLE : Kind.DIRECTORY);
  }

  String uri(String file) {
    return file.isEmpty() ? path.toString() : path + "/" + file;
  }

  /**
   * Spark always overwrites the location of a table that it creates. If the job made the table before, that would remove the
   * files of later writes, so the statement's own mode is used.
   */
  private Mode mode() {
    return newTable != null && newTable.hidden() ? target().mode() : modeOfCommand();
  }

  private Mode modeOfCommand() {
    if (insert.mode() == SaveMode.Overwrite && !insert.ifPartitionNotExists()) {
      return insert.dynamicPartitionOverwrite() ? Mode.DYNAMIC_OVERWRITE : Mode.OVERWRITE;
    }
    return switch (insert.mode()) {
      case Append -> Mode.APPEND;
      case ErrorIfExists -> Mode.ERROR_IF_EXISTS;
      default -> Mode.IGNORE;
    };
  }

  /**
   * Whether the write reaches outside its directory, so that only Spark can make it: a partition has another location, or it
   * overwrites a link. Spark replaces the link, and spares what it points to.
   */
  boolean reachesElsewhere() {
    return partitions.anyElsewhere() || (insert.mode() == SaveMode.Overwrite && store.isLink(path.toUri().getPath()));
  }

  /** Whether the save mode refuses a new write. An interrupted write is not refused, since only a publish creates the output. */
  boolean refusesNewWrite() throws IOException {
    return (mode() == Mode.ERROR_IF_EXISTS || mode() == Mode.IGNORE) && store.exists(path.toUri().getPath())
        && !(mode() == Mode.IGNORE && insert.ifPartitionNotExists() && !partitions.any());
  }

  /** Handles a write that the save mode refuses. */
  void failUnlessIgnored() {
    if (mode() == Mode.ERROR_IF_EXISTS) {
      Output.<RuntimeException>raise(QueryCompilationErrors.outputPathAlreadyExistsError(path));
    }
  }

  /** The files that go when these are published: those that the mode overwrites, and any with one of the tags. */
  List<String> removals(Layout layout, Staged staged, Set<String> tags) throws IOException {
    Set<String> removals = new TreeSet<>();
    Set<String> cleared = clearsScope() ? Set.of(scope()) : Set.of();
    Set<String> overwritten = mode() == Mode.DYNAMIC_OVERWRITE ? directories(staged.files()) : cleared;
    for (String directory : overwritten) {
      for (String above = directory; !above.isEmpty(); above = Paths.parent(above)) {
        if (store.isLink(layout.published(above))) {
          throw new IOException(layout.published(above) + " is a link, and Gavel removes no file through one");
        }
      }
    }
    removals.addAll(destination().files(layout, overwritten));
    // An overwrite of the whole output has listed the tagged files already.
    if (!tags.isEmpty() && !overwritten.contains("")) {
      layout.files(store, "").stream().filter(file -> tags.contains(DataFile.tagOf(file))).forEach(removals::add);
    }
    // Spare the new files by name, not by tag: after Gavel is restored from a backup, old files can have this stage's tag.
    removals.removeAll(staged.names());
    removals.remove(Layout.SUCCESS);
    return List.copyOf(removals);
  }

  /** What a publish of these files changes. No other job may change that between this write's plan and its publish. */
  Scope changedBy(List<String> files) {
    boolean byFiles = mode() == Mode.APPEND || mode() == Mode.DYNAMIC_OVERWRITE;
    return Scope.of(byFiles ? directories(files) : Set.of(scope()), mode() != Mode.APPEND);
  }

  /** The same as {@link #addPartitions}, for the files that are there with that tag. */
  void addPublishedPartitions(Layout layout) throws IOException {
    if (partitions.tracked()) {
      addPartitions(layout.files(store, scope()).stream().filter(file -> DataFile.tagOf(file).equals(layout.tag())).toList());
    }
  }

  /** Tells the catalog of the partitions that have these files, and of one that the statement names in full. */
  void addPartitions(List<String> files) {
    Set<String> directories = directories(files);
    if (!scope().isEmpty() && insert.staticPartitions().size() == insert.partitionColumns().size()) {
      directories.add(scope());
    }
    partitions.add(directories);
  }

  void dropEmptiedPartitions(List<String> removals) throws IOException {
    Set<String> emptied = directories(removals);
    if (clearsScope() || !emptied.isEmpty()) {
      partitions.dropEmpty(directory -> clearsScope() ? !directory.equals(scope()) : emptied.contains(directory));
    }
  }

  private boolean clearsScope() {
    return mode() == Mode.OVERWRITE || insert.ifPartitionNotExists();
  }

  /** The directory that the statement's fixed partition values name. All its files go under it. */
  private String scope() {
    Map<String, String> fixed = Scala.sorted(insert.staticPartitions());
    return Scala.list(insert.partitionColumns()).stream().map(Attribute::name).filter(fixed::containsKey)
        .map(column -> ExternalCatalogUtils.getPartitionPathString(column, fixed.get(column)))
        .collect(Collectors.joining("/"));
  }

  static Set<String> directories(Collection<String> files) {
    return files.stream().map(Paths::parent).collect(Collectors.toCollection(TreeSet::new));
  }

  /** Throws without declaring it. Applications catch Spark's AnalysisException, which Java treats as checked. */
  @SuppressWarnings("unchecked")
  private static <T extends Throwable> void raise(Throwable error) throws T {
    throw (T) error;
  }
}
