package gavel.spark.write;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.Nondeterministic;
import org.apache.spark.sql.catalyst.expressions.SubqueryExpression;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Range;
import org.apache.spark.sql.catalyst.trees.TreeNodeTag;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import scala.Option;

/**
 * Tells an application's writes to one directory apart, by their sources, constants and columns. Unlike a
 * {@link Fingerprint}, it stays the same when the clock, a random seed, the input's files or the parallelism change.
 */
final class Shape {
  private static final TreeNodeTag<String> TAG = new TreeNodeTag<>("gavel_shape");

  private final List<String> words = new ArrayList<>();

  private Shape() {}

  /** Takes an analyzed plan, since the optimizer turns the current time into a constant. */
  static void remember(LogicalPlan plan) {
    if (plan instanceof InsertIntoHadoopFsRelationCommand insert) {
      insert.setTagValue(TAG, of(insert));
    }
  }

  static String of(InsertIntoHadoopFsRelationCommand insert) {
    Option<String> remembered = insert.getTagValue(TAG);
    if (remembered.isDefined()) {
      return remembered.get();
    }
    Shape shape = new Shape();
    shape.words.add(Scala.list(insert.outputColumnNames()).stream().sorted().toList().toString());
    shape.words.add(Scala.sorted(insert.staticPartitions()).toString());
    shape.add(insert.query());
    return Codec.digest(String.join("\n", shape.words));
  }

  private void add(LogicalPlan plan) {
    if (plan instanceof LogicalRelation source && source.catalogTable().isDefined()) {
      words.add(source.catalogTable().get().qualifiedName());
    } else if (plan instanceof LogicalRelation source && source.relation() instanceof HadoopFsRelation files) {
      words.add(Scala.list(files.location().rootPaths()).stream().map(Object::toString).sorted().toList().toString());
    } else if (plan instanceof Range range) {
      words.add(range.start() + " " + range.end() + " " + range.step());
    } else if (plan instanceof LocalRelation local) {
      Scala.list(local.data()).forEach(row ->
          words.add(Arrays.deepToString(Scala.list(row.toSeq(local.schema())).toArray())));
    } else if (plan.children().isEmpty()) {
      words.add(plan.getClass().getName());
    }
    Scala.list(plan.expressions()).forEach(this::add);
    Scala.list(plan.children()).forEach(this::add);
  }

  private void add(Expression expression) {
    if (expression instanceof Literal literal) {
      words.add(literal.toString());
    } else if (expression instanceof SubqueryExpression subquery) {
      add(subquery.plan());
    } else if (!(expression instanceof Nondeterministic)) {
      Scala.list(expression.children()).forEach(this::add);
    }
  }
}
