package gavel.spark.write;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.fs.Path;
import org.apache.spark.SparkContext;
import org.apache.spark.rdd.HadoopRDD;
import org.apache.spark.rdd.NewHadoopRDD;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerJobStart;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.catalog.HiveTableRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.LogicalRDD;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.execution.datasources.v2.FileTable;
import org.apache.spark.storage.RDDInfo;

/** When each client first read each path with an action such as collect, whose result can reach any later write. */
final class ReadLog extends SparkListener {
  /** These classes plan only a part of a query, whose whole is a write or has already been noted. */
  private static final Set<String> PART_PLANNERS = Set.of("org.apache.spark.sql.execution.PlanSubqueries",
      "org.apache.spark.sql.execution.adaptive.InsertAdaptiveSparkPlan",
      "org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec",
      "org.apache.spark.sql.execution.dynamicpruning.PlanDynamicPruningFilters");

  private final SparkContext spark;
  private final Map<String, Map<String, Long>> nanosByClientAndPath = new ConcurrentHashMap<>();

  ReadLog(SparkContext spark) {
    this.spark = spark;
  }

  /** Takes each plan that is about to run. */
  void note(SparkSession session, LogicalPlan plan) {
    if (plan instanceof org.apache.spark.sql.catalyst.plans.logical.Command
        || StackWalker.getInstance().walk(frames -> frames.anyMatch(frame -> PART_PLANNERS.contains(frame.getClassName())))) {
      return;
    }
    for (LogicalPlan node : Plans.nodes(plan)) {
      note(Clients.current(session), Sources.index(node) == null ? unlistedPaths(node) : Sources.roots(Sources.index(node)));
    }
  }

  /** Notes the reads of actions on RDDs. Spark names the RDDs of textFile and similar methods after their paths. */
  @Override
  public void onJobStart(SparkListenerJobStart job) {
    for (StageInfo stage : Scala.list(job.stageInfos())) {
      for (RDDInfo rdd : Scala.list(stage.rddInfos())) {
        if (rdd.scope().isDefined() && rdd.scope().get().name().matches("\\w+Files?") && rdd.parentIds().isEmpty()) {
          note(Clients.APPLICATION, pathsIn(rdd.name()));
        }
      }
    }
  }

  Map<String, Long> firstReadNanos(String client) {
    return Map.copyOf(nanosByClientAndPath.getOrDefault(client, Map.of()));
  }

  void forget(String client) {
    nanosByClientAndPath.remove(client);
  }

  /** The paths of a source whose files are not known one by one. */
  List<String> unlistedPaths(LogicalPlan node) {
    if (node instanceof HiveTableRelation table && table.tableMeta().storage().locationUri().isDefined()) {
      return List.of(qualified(new Path(table.tableMeta().location())));
    } else if (node instanceof DataSourceV2Relation source && source.table() instanceof FileTable table) {
      return Sources.roots(table.fileIndex());
    } else if (node instanceof LogicalRDD source) {
      return Plans.nodes(source.rdd()).stream().filter(rdd -> rdd instanceof HadoopRDD || rdd instanceof NewHadoopRDD)
          .flatMap(rdd -> pathsIn(rdd.name()).stream()).toList();
    }
    return List.of();
  }

  private void note(String client, List<String> paths) {
    paths.forEach(path ->
        nanosByClientAndPath.computeIfAbsent(client, unseen -> new ConcurrentHashMap<>()).putIfAbsent(path, System.nanoTime()));
  }

  /** An RDD's name is a list of globs, unless the application has renamed it. */
  private List<String> pathsIn(String name) {
    List<String> paths = new ArrayList<>();
    for (String glob : String.valueOf(name).split(",")) {
      try {
        paths.add(qualified(new Path(glob.replaceFirst("/[^/]*[*?\\[{].*", ""))));
      } catch (IllegalArgumentException | UncheckedIOException noPath) {
        continue;
      }
    }
    return paths;
  }

  private String qualified(Path path) {
    try {
      return path.getFileSystem(spark.hadoopConfiguration()).makeQualified(path).toString();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
