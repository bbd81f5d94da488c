package gavel.spark.write;

import gavel.spark.write.Ledger.Entry;
import gavel.spark.write.Stage.Winner;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.catalog.ExternalCatalogUtils;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.trees.TreeNodeTag;
import org.apache.spark.sql.errors.QueryCompilationErrors;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.WriteFilesSpec;
import org.apache.spark.sql.internal.SQLConf;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Function0;
import scala.Option;

/** One DataFrame write on the driver: whether it runs, and what it replaces. */
final class FileWrite {
  private static final Logger LOG = LoggerFactory.getLogger(FileWrite.class);
  /** Spark makes the commit protocol by name, in the thread that runs the command. */
  private static final ThreadLocal<FileWrite> CURRENT = new ThreadLocal<>();
  /** Where newer Sparks put the drop of a table that is to be replaced. */
  private static final TreeNodeTag<Function0<?>> BEFORE_WRITE = new TreeNodeTag<>("before_write_job");

  private final Writes writes = Writes.current();
  private final Ledger ledger = writes.ledger();
  private final InsertIntoHadoopFsRelationCommand insert;
  private final SQLConf settings;
  private final Configuration hadoop;
  private final Path output;
  private final Store store;
  private final Partitions partitions;
  private Entry entry;
  private int repeats = Receipt.NONE;

  FileWrite(SparkSession session, InsertIntoHadoopFsRelationCommand insert) throws IOException {
    this.insert = insert;
    settings = session.sessionState().conf();
    hadoop = session.sessionState().newHadoopConfWithOptions(insert.options());
    output = qualified(insert.outputPath(), hadoop);
    store = Store.of(output, hadoop);
    partitions = new Partitions(session, insert, output, store);
  }

  static FileWrite current() {
    return CURRENT.get();
  }

  static Path output(SparkSession session, InsertIntoHadoopFsRelationCommand insert) {
    try {
      return qualified(insert.outputPath(), session.sessionState().newHadoopConfWithOptions(insert.options()));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static Path qualified(Path path, Configuration conf) throws IOException {
    return path.getFileSystem(conf).makeQualified(path);
  }

  /** Runs Spark's command, which calls {@link #write}; or the stock one; or neither. */
  void run(Runnable command, Runnable stock) throws IOException {
    ledger.recover(hadoop);
    Option<Function0<?>> beforeWrite = insert.getTagValue(BEFORE_WRITE);
    if (beforeWrite.isDefined()) {
      // Before the output is looked at, since this may delete it. No deposed driver should get this far.
      writes.confirmLease();
      beforeWrite.get().apply();
    }
    String shape = Shape.of(insert);
    Optional<Entry> finished = ledger.claimFinished(output, shape,
        Shape.isOptional(insert) ? Doubt.RUN : Doubt.of(settings, Doubt.CHANGED_WRITE), Doubt.of(settings, Doubt.NEW_CONTEXT));
    boolean succeeded = false;
    try {
      if (finished.isEmpty() || !skip(finished.get())) {
        repeats = finished.map(lost -> lost.number).orElse(Receipt.NONE);
        finished.ifPresent(lost -> writes.repeated().add(output));
        runUnfinished(shape, command, stock);
      }
      succeeded = true;
    } finally {
      CURRENT.remove();
      if (!succeeded) {
        finished.ifPresent(ledger::release);
        Optional.ofNullable(entry).ifPresent(ledger::release);
      }
    }
  }

  private void runUnfinished(String shape, Runnable command, Runnable stock) throws IOException {
    // Stock Spark replaces a link, and spares what it points to.
    if (partitions.anyElsewhere() || (insert.mode() == SaveMode.Overwrite && store.isLink(output.toUri().getPath()))) {
      writes.confirmLease();
      stock.run();
      return;
    }
    // Only a publish creates the output, so these mean what they did when the write first started.
    if (store.exists(output.toUri().getPath())) {
      if (insert.mode() == SaveMode.ErrorIfExists) {
        FileWrite.<RuntimeException>raise(QueryCompilationErrors.outputPathAlreadyExistsError(output));
      }
      if (insert.mode() == SaveMode.Ignore || (insert.ifPartitionNotExists() && partitions.any())) {
        return;
      }
    }
    entry = ledger.claimUnfinished(output, shape);
    CURRENT.set(this);
    command.run();
  }

  /**
   * Whether a finished write still stands. Applications often drop a table or delete a directory before they write it,
   * and do so again when resubmitted: to skip the write then would lose its rows.
   */
  private boolean skip(Entry finished) throws IOException {
    Layout layout = Layout.of(output, finished.stage.tag());
    Publisher.sweep(store, layout);
    List<String> data = layout.files(store, scope()).stream().filter(Layout::isData).toList();
    List<String> own = data.stream().filter(file -> Layout.tagOf(file).equals(layout.tag())).toList();
    boolean stands = store.exists(layout.output()) && own.size() + ledger.replaced(finished) >= finished.receipt().files();
    // An overwrite with no rows has no files to miss, but it must again remove what this driver has written again.
    stands &= !(insert.mode() == SaveMode.Overwrite && finished.receipt().files() == 0
        && !data.isEmpty() && allFromThisDriver(data));
    Doubt doubt = Doubt.of(settings, Doubt.MISSING_OUTPUT);
    if (!stands && own.isEmpty() && (doubt == Doubt.RUN || (insert.mode() != SaveMode.Append && allFromThisDriver(data)))) {
      LOG.warn("Gavel repeats the finished write to {}, since its output has been deleted", output);
      return false;
    }
    if (stands && insert.mode() == SaveMode.Overwrite && Shape.inputs(insert.query()).anyMatch(writes.repeated()::contains)) {
      LOG.warn("Gavel repeats the finished write to {}, since it has repeated one of its inputs", output);
      return false;
    }
    if (!stands && doubt != Doubt.SKIP) {
      throw new IllegalStateException("Gavel job " + writes.lease().job() + " has already finished this write to " + output
          + ", but only " + own.size() + " of its " + finished.receipt().files() + " files are there. Set "
          + Doubt.MISSING_OUTPUT + " to skip if they were moved or compacted, or to run if all were deleted");
    }
    LOG.warn("Gavel skips the write to {}, which job {} has already finished", output, writes.lease().job());
    // The last driver may have died before it told the catalog.
    partitions.add(directories(own));
    if (finished.doneHere()) {
      dropReplacedPartitions();
    }
    return true;
  }

  private boolean allFromThisDriver(List<String> files) {
    Map<String, Entry> byTag = ledger.byTag();
    return files.stream().map(file -> byTag.get(Layout.tagOf(file))).allMatch(by -> by != null && by.doneHere());
  }

  /** Computes what is not committed, and publishes. */
  void write(SparkPlan writeFiles, WriteFilesSpec spec) throws IOException {
    Layout layout = Layout.of(output, entry.stage.tag());
    store.makeDirectories(layout.staging());
    List<String> files = new ArrayList<>();
    for (Winner winner : new Tasks(writes, entry, store, layout, output).complete(writeFiles, spec)) {
      winner.manifest().files().keySet().stream().filter(Layout::isData).forEach(files::add);
    }
    entry.publish(plan(layout, files), store, layout);
    partitions.add(directories(files));
    dropReplacedPartitions();
  }

  private Plan plan(Layout layout, List<String> files) throws IOException {
    List<String> removals = new ArrayList<>();
    if (insert.mode() == SaveMode.Overwrite) {
      for (String directory : insert.dynamicPartitionOverwrite() ? directories(files) : Set.of(scope())) {
        for (String above = directory; !above.isEmpty(); above = Store.parent(above)) {
          if (store.isLink(layout.published(above))) {
            throw new IOException(layout.published(above) + " is a link, and Gavel removes no file through one");
          }
        }
        removals.addAll(layout.files(store, directory));
      }
    }
    // Never a path that publishing creates.
    removals.removeIf(file -> file.equals(Layout.SUCCESS) || Layout.tagOf(file).equals(layout.tag()));
    Map<String, Entry> byTag = ledger.byTag();
    Map<Integer, Long> replaced = new TreeMap<>();
    for (String file : removals) {
      Entry by = byTag.get(Layout.tagOf(file));
      // A write that runs out of turn must not excuse the loss of what came after it.
      if (by != null && Layout.isData(file) && (repeats == Receipt.NONE || by.doneHere())) {
        replaced.merge(by.number, 1L, Long::sum);
      }
    }
    return Plan.stage(store, layout, output, hadoop, removals, new Receipt(files.size(), replaced, repeats));
  }

  private void dropReplacedPartitions() throws IOException {
    if (insert.mode() == SaveMode.Overwrite && !insert.dynamicPartitionOverwrite()) {
      partitions.dropEmpty();
    }
  }

  /** The directory that the statement's fixed partition values name. All its files go under it. */
  private String scope() {
    Map<String, String> fixed = Scala.sorted(insert.staticPartitions());
    return Scala.list(insert.partitionColumns()).stream().map(Attribute::name).filter(fixed::containsKey)
        .map(column -> ExternalCatalogUtils.getPartitionPathString(column, fixed.get(column)))
        .collect(Collectors.joining("/"));
  }

  private static Set<String> directories(List<String> files) {
    return files.stream().map(Store::parent).collect(Collectors.toCollection(TreeSet::new));
  }

  /** Applications catch Spark's AnalysisException, which Java holds to be checked. */
  @SuppressWarnings("unchecked")
  private static <T extends Throwable> void raise(Throwable error) throws T {
    throw (T) error;
  }
}
