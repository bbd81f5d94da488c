package gavel.spark.resume;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ExpressionWithRandomSeed;
import org.apache.spark.sql.catalyst.expressions.Nondeterministic;
import org.apache.spark.sql.catalyst.expressions.PlanExpression;
import org.apache.spark.sql.catalyst.expressions.PythonUDF;
import org.apache.spark.sql.catalyst.expressions.UserDefinedExpression;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateFunction;
import org.apache.spark.sql.catalyst.expressions.aggregate.Average;
import org.apache.spark.sql.catalyst.expressions.aggregate.Sum;
import org.apache.spark.sql.catalyst.expressions.objects.StaticInvoke;
import org.apache.spark.sql.catalyst.plans.physical.RangePartitioning;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.WholeStageCodegenExec;
import org.apache.spark.sql.execution.adaptive.QueryStageExec;
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec;
import org.apache.spark.sql.execution.exchange.Exchange;
import org.apache.spark.sql.execution.exchange.ReusedExchangeExec;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;
import org.apache.spark.sql.types.DoubleType;
import org.apache.spark.sql.types.FloatType;

/**
 * Whether a stage that is computed again gives the same rows. That matters only below an exchange that is not saved. If two
 * drivers' runs of that exchange divide the rows differently, a kept task and a new one could both get a row, or both miss it.
 *
 * <p>A scan gives its rows in the same order each time. A shuffle gives the same rows, in any order.
 */
final class Repeatable {
  /** Given rows in the same order, these give rows in the same order. */
  private static final Set<String> KEEP_ORDER = Set.of("InputAdapter", "ColumnarToRowExec",
      "ProjectExec", "FilterExec", "ExpandExec", "GenerateExec", "UnionExec", "BatchEvalPythonExec", "ArrowEvalPythonExec");
  /** These keep the order too, but which rows they give depends on it. */
  private static final Set<String> NEED_ORDER = Set.of("SampleExec", "LocalLimitExec");
  /** These give the same rows, in whatever order their input arrives. */
  private static final Set<String> IGNORE_ORDER = Set.of("SortExec", "CoalesceExec", "AQEShuffleReadExec", "HashAggregateExec",
      "SortAggregateExec", "ObjectHashAggregateExec", "BroadcastHashJoinExec", "SortMergeJoinExec", "ShuffledHashJoinExec",
      "BroadcastNestedLoopJoinExec", "CartesianProductExec");
  private static final Set<String> EXACT_AGGREGATES = Set.of("Count", "Min", "Max", "Sum", "Average", "BitAndAgg", "BitOrAgg",
      "BitXorAgg", "BloomFilterAggregate", "HyperLogLogPlusPlus");
  private static final Set<String> BY_VALUE = Set.of("HashPartitioning", "SinglePartition$", "BroadcastPartitioning",
      "ShufflePartitionIdPassThrough");
  private static final Set<String> IN_TURNS = Set.of("RoundRobinPartitioning", "NullAwareHashPartitioning");
  /** Plain and Arrow-encoded functions of one row. Others see batches, whose bounds may vary. */
  private static final Set<Integer> PYTHON_ROW_FUNCTIONS = Set.of(100, 101);

  private final Set<String> causes = new LinkedHashSet<>();

  private Repeatable() {}

  /** Whether the stage gives the same rows each time. */
  static boolean is(SparkPlan stage) {
    Repeatable check = new Repeatable();
    check.isOrdered(stage, false);
    return check.causes.isEmpty();
  }

  /** The reasons why a row might go to another partition next time. Range bounds stay the same only if Gavel chooses them. */
  static Set<String> obstacles(Exchange exchange, boolean choosesBounds, boolean readTwice) {
    Repeatable check = new Repeatable();
    boolean shuffle = exchange instanceof ShuffleExchangeExec;
    boolean ordered = check.isOrdered(exchange.child(), shuffle && !readTwice);
    check.addExpressions(exchange, ordered, false);
    String partitioning = exchange.outputPartitioning().getClass().getSimpleName();
    if (IN_TURNS.contains(partitioning) ? !ordered && !sortsAlike(exchange)
        : !BY_VALUE.contains(partitioning) && !(choosesBounds && exchange.outputPartitioning() instanceof RangePartitioning)) {
      check.causes.add(partitioning);
    }
    return check.causes.stream().map(cause -> cause + " may give other rows each time, to a "
        + (shuffle ? "shuffle that is not saved" : "broadcast")).collect(Collectors.toCollection(LinkedHashSet::new));
  }

  /**
   * Whether a round-robin shuffle deals rows out the same way each time. Spark can first sort them by their bytes, but the bytes
   * of a min or max of floats vary, since 0.0 equals -0.0.
   */
  private static boolean sortsAlike(Exchange exchange) {
    return exchange.conf().sortBeforeRepartition() && Plans.nodes(exchange).stream()
        .flatMap(node -> Plans.expressions(node).stream())
        .noneMatch(part -> part instanceof AggregateFunction
            && part.dataType().existsRecursively(type -> type instanceof DoubleType || type instanceof FloatType));
  }

  /** Records each reason why the plan could give other rows, and returns whether its rows come in the same order each time. */
  private boolean isOrdered(SparkPlan plan, boolean readOnce) {
    if (plan instanceof Exchange || plan instanceof ReusedExchangeExec || plan instanceof QueryStageExec) {
      return false;
    }
    String name = plan.getClass().getSimpleName();
    boolean transparent = plan instanceof WholeStageCodegenExec || plan instanceof DriverRows;
    boolean ordered = true;
    for (SparkPlan child : Scala.list(plan.children())) {
      ordered &= isOrdered(child, readOnce && transparent);
    }
    if (transparent || plan.children().isEmpty()) {
      return ordered;
    }
    // A partial aggregate's rows are shuffled by group. If only one task reads a group, it alone sees them vary.
    boolean partial = readOnce && plan instanceof BaseAggregateExec aggregate
        && aggregate.requiredChildDistributionExpressions().isEmpty();
    boolean keepsOrder = KEEP_ORDER.contains(name) || ordered && NEED_ORDER.contains(name);
    if (!keepsOrder && !IGNORE_ORDER.contains(name)) {
      causes.add(plan.nodeName());
    } else {
      addExpressions(plan, ordered && keepsOrder, partial);
    }
    // Strings that are equal under a collation differ, and which one a group keeps depends on order.
    if (plan instanceof BaseAggregateExec && !partial && plan.schema().json().matches(".*( collate |__COLLATIONS).*")) {
      causes.add("an aggregate of collated strings");
    }
    return ordered && keepsOrder;
  }

  private void addExpressions(SparkPlan plan, boolean ordered, boolean partial) {
    for (Expression part : Plans.expressions(plan)) {
      if (part instanceof AggregateFunction && !partial && !isExact(part)) {
        causes.add((part.dataType() instanceof DoubleType ? "a floating-point " : "") + part.prettyName());
      } else if (varies(part) && !(ordered && followsOrder(part))) {
        causes.add(part instanceof PythonUDF udf ? udf.name() : part.prettyName());
      }
    }
  }

  private static boolean isExact(Expression aggregate) {
    return EXACT_AGGREGATES.contains(aggregate.nodeName())
        && !((aggregate instanceof Sum || aggregate instanceof Average) && aggregate.dataType() instanceof DoubleType);
  }

  private static boolean varies(Expression part) {
    // Spark also calls an expression nondeterministic if a child is. Only one that is itself the cause counts here.
    return !part.deterministic() && !(part instanceof PlanExpression) && (part instanceof Nondeterministic
        || part instanceof UserDefinedExpression || Scala.list(part.children()).stream().allMatch(Expression::deterministic))
        || part instanceof PythonUDF udf && !PYTHON_ROW_FUNCTIONS.contains(udf.evalType())
        // Spark treats this function as deterministic, though it draws a random initialization vector.
        || part instanceof StaticInvoke call && call.functionName().equals("aesEncrypt");
  }

  private static boolean followsOrder(Expression part) {
    return part instanceof ExpressionWithRandomSeed
        || part.nodeName().matches("MonotonicallyIncreasingID|SparkPartitionID|InputFile.*");
  }
}
