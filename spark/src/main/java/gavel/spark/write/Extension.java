package gavel.spark.write;

import gavel.spark.resume.Execution;
import java.util.function.UnaryOperator;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.execution.ColumnarRule;
import org.apache.spark.sql.execution.SparkPlan;
import scala.runtime.AbstractFunction1;
import scala.runtime.BoxedUnit;

/** Gavel's hooks in Spark SQL, in the order in which a statement meets them. */
public final class Extension extends AbstractFunction1<SparkSessionExtensions, BoxedUnit> {
  @Override
  public BoxedUnit apply(SparkSessionExtensions extensions) {
    extensions.injectCheckRule(session -> plan -> {
      Sources.noteListings(plan);
      ResubmittedCatalog.installIfNeeded(session);
      return BoxedUnit.UNIT;
    });
    extensions.injectPlanNormalizationRule(session -> rule(plan -> Planner.normalize(session, plan)));
    extensions.injectPlannerStrategy(Planner::new);
    extensions.injectRuntimeOptimizerRule(session -> rule(Execution::notePlanning));
    // The last rules to see a plan, after adaptive execution has fixed its partitions.
    extensions.injectColumnar(session -> new ColumnarRule() {
      @Override
      public Rule<SparkPlan> postColumnarTransitions() {
        return rule(plan -> Execution.addHooks(Planner.addTasksNode(plan)));
      }
    });
    return BoxedUnit.UNIT;
  }

  private static <T extends TreeNode<?>> Rule<T> rule(UnaryOperator<T> change) {
    return new Rule<>() {
      @Override
      public T apply(T plan) {
        return change.apply(plan);
      }
    };
  }
}
