package gavel.spark.write;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ExpressionWithRandomSeed;
import org.apache.spark.sql.catalyst.expressions.PlanExpression;
import org.apache.spark.sql.catalyst.expressions.UserDefinedExpression;
import org.apache.spark.sql.catalyst.expressions.WindowExpression;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Union;

/** Which columns of a query can differ between two runs on the same input. */
final class Variation {
  private static final Set<String> CLOCKS_AND_COUNTERS =
      Set.of("CurrentTimestamp", "Now", "CurrentDate", "LocalTimestamp", "CurrentTime", "MonotonicallyIncreasingID");
  /** These depend on the order in which rows arrive. */
  private static final Set<String> ORDERED_FUNCTIONS = Set.of("First", "Last", "AnyValue", "CollectList", "CollectSet",
      "RowNumber");
  private static final Set<String> ORDERED_OPERATORS = Set.of("GlobalLimit", "Deduplicate", "Sample");

  /** The columns that are made only of the clock, counters and random values, like a load's timestamp or a generated key. */
  private final Set<ExprId> generated = new HashSet<>();
  private final Set<ExprId> varying = new HashSet<>();
  private final List<Attribute> output;

  Variation(LogicalPlan query) {
    output = Scala.list(query.output());
    Plans.nodes(query).forEach(this::visit);
  }

  /** The positions of the output's columns that say nothing about the input. */
  Set<Integer> generatedColumns() {
    return IntStream.range(0, output.size()).filter(i -> generated.contains(output.get(i).exprId())).boxed()
        .collect(Collectors.toSet());
  }

  boolean varies(Attribute column) {
    return varying.contains(column.exprId());
  }

  private void visit(LogicalPlan node) {
    boolean anyVaries = false;
    for (Expression expression : Scala.list(node.expressions())) {
      List<Expression> parts = Plans.nodes(expression);
      boolean varies = parts.stream().anyMatch(this::varies);
      anyVaries |= varies;
      if (varies && expression instanceof Alias alias) {
        varying.add(alias.exprId());
        if (parts.stream().anyMatch(this::isGenerated) && parts.stream().noneMatch(this::carriesData)) {
          generated.add(alias.exprId());
        }
      }
    }
    if (node instanceof Union) {
      merge(node);
    } else if (ORDERED_OPERATORS.contains(node.nodeName()) || (anyVaries && node instanceof Filter)) {
      Scala.list(node.output()).forEach(column -> varying.add(column.exprId()));
    } else if (anyVaries) {
      Scala.list(node.producedAttributes()).forEach(column -> varying.add(column.exprId()));
    }
  }

  /** A union's columns have the ids of its first child's. */
  private void merge(LogicalPlan union) {
    List<Attribute> columns = Scala.list(union.output());
    for (LogicalPlan child : Scala.list(union.children())) {
      List<Attribute> its = Scala.list(child.output());
      for (int i = 0; i < columns.size(); i++) {
        if (varies(its.get(i))) {
          varying.add(columns.get(i).exprId());
        }
        if (!generated.contains(its.get(i).exprId())) {
          generated.remove(columns.get(i).exprId());
        }
      }
    }
  }

  private boolean varies(Expression part) {
    return part instanceof Attribute column ? varies(column) : isGenerated(part) || ORDERED_FUNCTIONS.contains(part.nodeName())
        || part instanceof UserDefinedExpression; // Even those that make keys or call a service rarely say that they vary.
  }

  private boolean isGenerated(Expression part) {
    return part instanceof Attribute column ? generated.contains(column.exprId())
        : part instanceof ExpressionWithRandomSeed || CLOCKS_AND_COUNTERS.contains(part.nodeName());
  }

  private boolean carriesData(Expression part) {
    return part instanceof Attribute ? !isGenerated(part) : part instanceof AggregateExpression
        || part instanceof WindowExpression || part instanceof PlanExpression || part instanceof UserDefinedExpression;
  }
}
