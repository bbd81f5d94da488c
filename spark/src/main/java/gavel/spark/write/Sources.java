package gavel.spark.write;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import gavel.spark.rule.DataFile;
import gavel.spark.rule.Reads;
import java.lang.ref.WeakReference;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.PlanExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.trees.TreeNodeTag;
import org.apache.spark.sql.execution.FileSourceScanExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.columnar.InMemoryTableScanExec;
import org.apache.spark.sql.execution.datasources.FileIndex;
import org.apache.spark.sql.execution.datasources.FileStatusWithMetadata;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.InMemoryFileIndex;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import org.apache.spark.sql.execution.datasources.PartitionDirectory;

/** The files that a write reads, anywhere in its plan. */
final class Sources {
  private static final TreeNodeTag<Listed> LISTED = new TreeNodeTag<>("gavel_listed");

  /** When a DataFrame listed its files. It keeps that list until Spark refreshes it. */
  private record Listed(WeakReference<Object> files, long nanos) {}

  private final SparkSession session;
  private final List<LogicalPlan> logical;
  private final List<SparkPlan> physical;

  Sources(SparkSession session, LogicalPlan query, SparkPlan command) {
    this.session = session;
    logical = Plans.nodes(query);
    physical = Plans.nodes(command);
  }

  /** Takes each plan that is analyzed, and so each DataFrame as it is made. */
  static void noteListings(LogicalPlan plan) {
    for (LogicalPlan node : Plans.nodes(plan)) {
      if (index(node) instanceof InMemoryFileIndex index && listed(node, index) == null) {
        node.setTagValue(LISTED, new Listed(new WeakReference<>(index.leafFiles()), System.nanoTime()));
      }
    }
  }

  /** The paths that the query names, source by source. */
  List<String> roots() {
    return logical.stream().map(Sources::index).filter(index -> index != null).flatMap(index -> roots(index).stream()).toList();
  }

  /** Filters whose values come from a subquery are not known yet, so this may have more files than the tasks read. */
  List<DataFile> files() {
    Map<String, DataFile> files = new TreeMap<>();
    Set<SparkPlan> scans = new HashSet<>();
    for (SparkPlan node : physical) {
      if (node instanceof FileSourceScanExec scan && Plans.listsPlainFiles(scan.relation().location()) && scans.add(scan)) {
        List<Expression> known = Scala.list(scan.partitionFilters()).stream()
            .filter(filter -> Plans.nodes(filter).stream().noneMatch(PlanExpression.class::isInstance)).toList();
        FileIndex index = scan.relation().location();
        for (PartitionDirectory partition : Scala.list(index.listFiles(Scala.seq(known), Scala.seq(List.of())))) {
          for (FileStatusWithMetadata file : Scala.list(partition.files())) {
            String path = file.getPath().toString();
            files.put(path, new DataFile(path, file.getLen(), file.getModificationTime()));
          }
        }
      }
    }
    return List.copyOf(files.values());
  }

  Reads reads(Run run) {
    ReadLog log = Writes.current().readLog();
    Map<String, Long> byActions = log.firstReadNanos(Clients.current(session));
    Set<String> paths = new HashSet<>(byActions.keySet());
    logical.forEach(node -> paths.addAll(log.unlistedPaths(node)));
    return new Reads(paths, run.skippedAfterReads(byActions), listedEarly(run));
  }

  private Set<String> listedEarly(Run run) {
    Set<String> tags = new HashSet<>();
    for (LogicalPlan node : logical) {
      if (run.hasSkipped() && index(node) instanceof InMemoryFileIndex index && listed(node, index) != null) {
        long nanos = listed(node, index).nanos();
        Scala.list(index.leafFiles().keysIterator()).stream().map(path -> DataFile.tagOf(path.getName()))
            .filter(tag -> run.skippedAfter(tag, nanos)).forEach(tags::add);
      }
    }
    return tags;
  }

  /** Names each cache that the write reads and whose rows could be different if they were computed again. */
  Set<Long> cachesWith(Variation variation) {
    Set<Long> caches = new HashSet<>();
    for (SparkPlan node : physical) {
      if (node instanceof InMemoryTableScanExec scan
          && Scala.list(scan.relation().output()).stream().anyMatch(variation::varies)) {
        caches.add(session.sparkContext().startTime() << Integer.SIZE ^ System.identityHashCode(scan.relation().cacheBuilder()));
      }
    }
    return caches;
  }

  /** Null unless the node reads files. */
  static FileIndex index(LogicalPlan node) {
    return node instanceof LogicalRelation source && source.relation() instanceof HadoopFsRelation files ? files.location()
        : null;
  }

  private static Listed listed(LogicalPlan node, InMemoryFileIndex index) {
    Listed listed = node.getTagValue(LISTED).getOrElse(() -> null);
    return listed != null && listed.files().get() == index.leafFiles() ? listed : null;
  }

  static List<String> roots(FileIndex index) {
    return Scala.list(index.rootPaths()).stream().map(Path::toString).sorted().toList();
  }
}
