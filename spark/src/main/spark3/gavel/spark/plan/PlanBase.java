package gavel.spark.plan;

import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.execution.SparkPlan;
import scala.collection.IndexedSeq;
import scala.collection.Seq;

/** The methods of a plan node whose signatures differ between Spark lines, since Scala's Seq does. */
abstract class PlanBase extends SparkPlan {
  protected abstract SparkPlan child();

  protected abstract SparkPlan withChild(SparkPlan child);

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
