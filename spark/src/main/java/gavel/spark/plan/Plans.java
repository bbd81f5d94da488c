package gavel.spark.plan;

import java.util.ArrayList;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import org.apache.spark.Dependency;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec;
import org.apache.spark.sql.execution.adaptive.QueryStageExec;
import org.apache.spark.sql.execution.columnar.InMemoryTableScanExec;

/** Lists every node of a tree once, each after those that it reads from. */
public final class Plans {
  private Plans() {}

  /** Subqueries too. */
  public static List<LogicalPlan> nodes(LogicalPlan plan) {
    return walk(plan, node -> both(Scala.list(node.children()), Scala.list(node.subqueries())));
  }

  /** Subqueries, adaptive plans and the plans behind caches too. */
  public static List<SparkPlan> nodes(SparkPlan plan) {
    return walk(plan, node -> both(both(Scala.list(node.children()), Scala.list(node.subqueries())), hidden(node)));
  }

  public static List<Expression> nodes(Expression expression) {
    return walk(expression, node -> Scala.list(node.children()));
  }

  public static List<RDD<?>> nodes(RDD<?> rdd) {
    return walk(rdd, node -> Scala.list(node.dependencies()).stream().<RDD<?>>map(Dependency::rdd).toList());
  }

  private static List<SparkPlan> hidden(SparkPlan node) {
    if (node instanceof AdaptiveSparkPlanExec adaptive) {
      // One that has run may have dropped a scan whose result turned out to be empty.
      return List.of(adaptive.inputPlan(), adaptive.executedPlan());
    } else if (node instanceof QueryStageExec stage) {
      return List.of(stage.plan());
    }
    return node instanceof InMemoryTableScanExec cache ? List.of(cache.relation().cachedPlan()) : List.of();
  }

  private static <T> List<T> walk(T root, Function<T, List<T>> below) {
    List<T> nodes = new ArrayList<>();
    visit(root, below, Collections.newSetFromMap(new IdentityHashMap<>()), nodes);
    return nodes;
  }

  private static <T> void visit(T node, Function<T, List<T>> below, Set<T> seen, List<T> nodes) {
    if (seen.add(node)) {
      for (T next : below.apply(node)) {
        visit(next, below, seen, nodes);
      }
      nodes.add(node);
    }
  }

  private static <T> List<T> both(List<T> first, List<T> second) {
    first.addAll(second);
    return first;
  }
}
