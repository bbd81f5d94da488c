package gavel.spark.write;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.catalyst.expressions.AttributeReference;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.Nondeterministic;
import org.apache.spark.sql.catalyst.expressions.SubqueryExpression;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.OneRowRelation;
import org.apache.spark.sql.catalyst.plans.logical.Range;
import org.apache.spark.sql.catalyst.trees.TreeNodeTag;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import org.apache.spark.sql.execution.datasources.jdbc.JDBCRelation;
import scala.Option;

/**
 * Tells an application's writes to one directory apart, by their sources, operators and columns. Unlike a
 * {@link Fingerprint}, it stays the same when the clock, a random seed, the input's files or the parallelism change.
 */
final class Shape {
  private static final TreeNodeTag<String> TAG = new TreeNodeTag<>("gavel_shape");

  /** Ends the shape of a query with a source that has no name, such as an RDD. Two such may differ in their rows. */
  private static final String BLIND = "~";

  private final List<String> words = new ArrayList<>();
  private boolean blind;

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
    shape.words.add(String.valueOf(isOptional(insert)));
    shape.add(insert.query());
    return Codec.digest(String.join("\n", shape.words)) + (shape.blind ? BLIND : "");
  }

  static boolean isBlind(String shape) {
    return shape.endsWith(BLIND);
  }

  /** Such a write may have done nothing and left no record, so it must not be taken for another. */
  static boolean isOptional(InsertIntoHadoopFsRelationCommand insert) {
    return insert.mode() == SaveMode.Ignore || insert.ifPartitionNotExists();
  }

  /** The directories that a query reads, outside its subqueries. */
  static Stream<Path> inputs(LogicalPlan plan) {
    return plan instanceof LogicalRelation source && source.relation() instanceof HadoopFsRelation files
        ? Scala.list(files.location().rootPaths()).stream() : Scala.list(plan.children()).stream().flatMap(Shape::inputs);
  }

  private void add(LogicalPlan plan) {
    words.add(plan.getClass().getName());
    if (plan instanceof LogicalRelation source && source.catalogTable().isDefined()) {
      words.add(source.catalogTable().get().qualifiedName());
    } else if (plan instanceof LogicalRelation source && source.relation() instanceof HadoopFsRelation files) {
      words.add(Scala.list(files.location().rootPaths()).stream().map(Object::toString).sorted().toList().toString());
    } else if (plan instanceof Range range) {
      words.add(range.start() + " " + range.end() + " " + range.step());
    } else if (plan instanceof LocalRelation local) {
      Scala.list(local.data()).forEach(row ->
          words.add(Arrays.deepToString(Scala.list(row.toSeq(local.schema())).toArray())));
    } else if (plan instanceof LogicalRelation source && source.relation() instanceof JDBCRelation table) {
      // Without the alias that Spark numbers for a query.
      words.add(table.jdbcOptions().url() + " " + table.jdbcOptions().tableOrQuery().replaceFirst("_GEN_SUBQ_\\d+$", ""));
    } else if (plan instanceof Join join) {
      words.add(join.joinType().sql());
    } else if (plan.children().isEmpty() && !(plan instanceof OneRowRelation)) {
      blind = true;
    }
    Scala.list(plan.expressions()).forEach(this::add);
    Scala.list(plan.children()).forEach(this::add);
  }

  private void add(Expression expression) {
    words.add(expression.getClass().getName());
    if (expression instanceof Literal literal) {
      words.add(literal.toString());
    } else if (expression instanceof AttributeReference column) {
      words.add(column.name().replaceAll("#\\d+", ""));
    } else if (expression instanceof SubqueryExpression subquery) {
      add(subquery.plan());
    } else if (!(expression instanceof Nondeterministic)) {
      Scala.list(expression.children()).forEach(this::add);
    }
  }
}
