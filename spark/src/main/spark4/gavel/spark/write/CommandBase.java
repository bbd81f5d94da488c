package gavel.spark.write;

import gavel.spark.plan.Scala;
import java.util.List;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.datasources.v2.V2CommandExec;
import scala.collection.immutable.IndexedSeq;
import scala.collection.immutable.Seq;

/** The methods of a {@link Command} whose signatures differ between Spark lines, since Scala's Seq does. */
abstract class CommandBase extends V2CommandExec {
  abstract SparkPlan child();

  abstract SparkPlan withChild(SparkPlan child);

  abstract void perform();

  @Override
  public Seq<InternalRow> run() {
    perform();
    return Scala.seq(List.of());
  }

  @Override
  public Seq<SparkPlan> children() {
    return Scala.seq(List.of(child()));
  }

  @Override
  public Seq<Attribute> output() {
    return child().output();
  }

  @Override
  public SparkPlan withNewChildrenInternal(IndexedSeq<SparkPlan> children) {
    return withChild(children.apply(0));
  }
}
