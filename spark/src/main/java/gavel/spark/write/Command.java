package gavel.spark.write;

import gavel.spark.plan.Scala;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import org.apache.spark.sql.execution.SparkPlan;
import scala.collection.Iterator;

/**
 * A node above one of Spark's commands, which decides whether and how that runs. Adaptive execution starts below a node
 * of this kind, so the decision comes before any shuffle.
 */
final class Command extends CommandBase {
  interface Body {
    void run(Command node) throws IOException;
  }

  private final String name;
  private final transient Body body;
  private volatile SparkPlan child;

  Command(String name, SparkPlan child, Body body) {
    this.name = name;
    this.body = body;
    this.child = child;
  }

  @Override
  void perform() {
    try {
      body.run(this);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  SparkPlan child() {
    return child;
  }

  /** Listeners read metrics from the plan below this node, so it must be the one that ran. */
  void replaceChild(SparkPlan other) {
    child = other;
  }

  @Override
  SparkPlan withChild(SparkPlan other) {
    return new Command(name, other, body);
  }

  @Override
  public SparkPlan clone() {
    SparkPlan copy = withChild(child.clone());
    copy.copyTagsFrom(this);
    return copy;
  }

  @Override
  public String nodeName() {
    return name;
  }

  @Override
  public Iterator<Object> stringArgs() {
    return Scala.<Object>seq(List.of()).iterator();
  }

  @Override
  public int productArity() {
    return 1;
  }

  @Override
  public Object productElement(int index) {
    return child;
  }

  @Override
  public boolean canEqual(Object other) {
    return other instanceof Command;
  }
}
