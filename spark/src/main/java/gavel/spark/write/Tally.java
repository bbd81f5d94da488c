package gavel.spark.write;

import gavel.spark.plan.Scala;
import gavel.spark.plan.UnaryNode;
import gavel.spark.resume.RowSet;
import gavel.spark.rule.Rows;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Set;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.BoundReference;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.util.TaskCompletionListener;

/** A node that counts and hashes the rows on their way to a task's files. */
final class Tally extends UnaryNode {
  private static final ThreadLocal<Counter> OF_TASK = new ThreadLocal<>();

  private final SparkPlan child;
  private final Set<Integer> leftOut;

  private Tally(SparkPlan child, Set<Integer> leftOut) {
    this.child = child;
    this.leftOut = leftOut;
  }

  /** The columns at these positions are not hashed. */
  static SparkPlan under(SparkPlan writeFiles, Set<Integer> leftOut) {
    return writeFiles.withNewChildren(Scala.seq(List.of(new Tally(writeFiles.children().head(), leftOut))));
  }

  /** A task has no counter if its query has no partitions, or if it saves an RDD. */
  static Rows ofRunningTask() {
    Counter counter = OF_TASK.get();
    return counter == null ? new Rows(0, 0L, true) : new Rows(counter.seen.count(), counter.seen.checksum(), !counter.projects);
  }

  @Override
  public RDD<InternalRow> doExecute() {
    List<Attribute> columns = Scala.list(child.output());
    List<Expression> hashed = new ArrayList<>();
    for (int i = 0; i < columns.size(); i++) {
      if (!leftOut.contains(i)) {
        hashed.add(new BoundReference(i, columns.get(i).dataType(), true));
      }
    }
    boolean projects = !leftOut.isEmpty();
    RDD<InternalRow> rows = child.execute();
    return JavaRDD.fromRDD(rows, rows.elementClassTag()).<InternalRow>mapPartitions(partition -> {
      Counter counter = new Counter(partition, hashed, projects);
      OF_TASK.set(counter);
      TaskContext.get().addTaskCompletionListener((TaskCompletionListener) done -> OF_TASK.remove());
      return counter;
    }).rdd();
  }

  private static final class Counter implements Iterator<InternalRow> {
    private final Iterator<InternalRow> rows;
    private final List<Expression> hashed;
    private final boolean projects;
    private final RowSet seen = new RowSet();
    /** Made only when a row needs it, since most rows are already in Spark's binary form. */
    private UnsafeProjection projection;

    Counter(Iterator<InternalRow> rows, List<Expression> hashed, boolean projects) {
      this.rows = rows;
      this.hashed = hashed;
      this.projects = projects;
    }

    @Override
    public boolean hasNext() {
      return rows.hasNext();
    }

    @Override
    public InternalRow next() {
      InternalRow row = rows.next();
      seen.add(!projects && row instanceof UnsafeRow already ? already : project(row));
      return row;
    }

    private UnsafeRow project(InternalRow row) {
      if (projection == null) {
        projection = UnsafeProjection.create(Scala.seq(hashed));
      }
      return projection.apply(row);
    }
  }

  @Override
  protected SparkPlan child() {
    return child;
  }

  @Override
  protected SparkPlan withChild(SparkPlan other) {
    return new Tally(other, leftOut);
  }
}
