package gavel.spark.plan;

import java.util.ArrayList;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.apache.spark.Dependency;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.PlanExpression;
import org.apache.spark.sql.catalyst.plans.QueryPlan;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.ReusedSubqueryExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec;
import org.apache.spark.sql.execution.adaptive.QueryStageExec;
import org.apache.spark.sql.execution.columnar.InMemoryTableScanExec;
import org.apache.spark.sql.execution.datasources.FileIndex;
import org.apache.spark.sql.execution.exchange.ReusedExchangeExec;
import scala.Function$;
import scala.Option;
import scala.PartialFunction;

/** Walks plans, expressions and RDDs. A list of nodes has each node once, after the nodes that it reads from. */
public final class Plans {
  /** The indexes of plain files. Others, such as Delta's, list files whose rows depend on more than their content. */
  private static final Set<String> PLAIN_INDEXES = Set.of("InMemoryFileIndex", "CatalogFileIndex", "MetadataLogFileIndex");

  private Plans() {}

  /** Includes subqueries. */
  public static List<LogicalPlan> nodes(LogicalPlan plan) {
    return walk(plan, node -> both(Scala.list(node.children()), Scala.list(node.subqueries())));
  }

  /** Includes subqueries, adaptive plans and the plans behind caches. */
  public static List<SparkPlan> nodes(SparkPlan plan) {
    return walk(plan, Plans::below);
  }

  /** The same, without the plans behind caches. */
  public static List<SparkPlan> nodesAboveCaches(SparkPlan plan) {
    return walk(plan, node -> node instanceof InMemoryTableScanExec ? List.of() : below(node));
  }

  public static List<Expression> nodes(Expression expression) {
    return walk(expression, node -> Scala.list(node.children()));
  }

  /** Every part of one operator's expressions. */
  public static List<Expression> expressions(QueryPlan<?> operator) {
    return Scala.list(operator.expressions()).stream().flatMap(expression -> nodes(expression).stream()).toList();
  }

  public static List<RDD<?>> nodes(RDD<?> rdd) {
    return walk(rdd, node -> Scala.list(node.dependencies()).stream().<RDD<?>>map(Dependency::rdd).toList());
  }

  /** Changes operators and expressions, in subqueries too. */
  public static LogicalPlan transform(LogicalPlan plan, UnaryOperator<LogicalPlan> operators,
      UnaryOperator<Expression> expressions) {
    return plan.transformUpWithSubqueries(
        everywhere(node -> operators.apply(node).transformExpressionsUp(everywhere(expressions))));
  }

  private static <T> PartialFunction<T, T> everywhere(UnaryOperator<T> change) {
    return Function$.MODULE$.<T, T>unlift(node -> Option.apply(change.apply(node)));
  }

  public static boolean listsPlainFiles(FileIndex index) {
    return PLAIN_INDEXES.contains(index.getClass().getSimpleName());
  }

  private static List<SparkPlan> below(SparkPlan node) {
    // Avoid subqueries(). On Spark 3.5 it takes the node's lock, which is held while the node waits for its subqueries.
    List<SparkPlan> subqueries = expressions(node).stream().filter(PlanExpression.class::isInstance)
        .map(subquery -> ((PlanExpression<?>) subquery).plan()).filter(SparkPlan.class::isInstance).map(SparkPlan.class::cast)
        .toList();
    return both(both(Scala.list(node.children()), subqueries), hidden(node));
  }

  private static List<SparkPlan> hidden(SparkPlan node) {
    if (node instanceof AdaptiveSparkPlanExec adaptive) {
      // Both plans, since the executed one may have dropped a scan whose result turned out to be empty.
      return List.of(adaptive.inputPlan(), adaptive.executedPlan());
    } else if (node instanceof QueryStageExec stage) {
      return List.of(stage.plan());
    } else if (node instanceof ReusedExchangeExec reused) {
      return List.of(reused.child());
    } else if (node instanceof ReusedSubqueryExec reused) {
      return List.of(reused.child());
    }
    return node instanceof InMemoryTableScanExec cache ? List.of(cache.relation().cachedPlan()) : List.of();
  }

  public static <T> List<T> walk(T root, Function<T, List<T>> below) {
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
