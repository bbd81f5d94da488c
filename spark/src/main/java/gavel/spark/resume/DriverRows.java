package gavel.spark.resume;

import gavel.spark.plan.Scala;
import gavel.spark.plan.UnaryNode;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.execution.SparkPlan;
import scala.Tuple2;
import scala.collection.Iterator;

/**
 * A node above a stage whose rows go to the driver, for a broadcast or as a subquery's result. Every task of a later stage shares
 * them. So this node takes their checksum. If they could vary, as a sum of doubles does, it returns the rows that the last driver
 * got.
 */
final class DriverRows extends UnaryNode {
  private static final int MAX_NOTED_ROWS = 10_000;

  private final SparkPlan child;
  private transient volatile RowSet broadcast;
  private transient volatile RDD<InternalRow> rdd;

  DriverRows(SparkPlan child) {
    this.child = child;
  }

  /** The count and checksum of the rows, or null unless they have been broadcast for a write. */
  String rows() {
    return broadcast == null ? null : broadcast.toString();
  }

  @Override
  public RDD<InternalRow> doExecute() {
    if (rdd == null) {
      rdd = child.execute();
    }
    return rdd;
  }

  /** Spark calls this for a broadcast. */
  @Override
  public Tuple2<Object, Iterator<InternalRow>> executeCollectIterator() {
    Execution execution = Execution.owning(this);
    if (execution == null) {
      return child.executeCollectIterator();
    }
    execute(); // Waits for the stage's subqueries, whose own stages must be announced first.
    execution.order().stageStarted();
    CompletableFuture<Void> turn = new CompletableFuture<>();
    Tuple2<Object, Iterator<InternalRow>> rows;
    try {
      rows = collect(execution, "all", super::executeCollectIterator);
      execution.order().stageFinished(child, () -> turn.complete(null));
    } catch (Exception | LinkageError e) {
      execution.order().stageFailed();
      throw e;
    }
    turn.join();
    RowSet seen = new RowSet();
    broadcast = seen;
    return new Tuple2<>(rows._1(), rows._2().map(row -> {
      seen.add((UnsafeRow) row);
      return row;
    }));
  }

  /** Spark calls this for a scalar subquery. */
  @Override
  public InternalRow[] executeTake(int limit) {
    Execution execution = Execution.owning(this);
    return execution == null ? child.executeTake(limit)
        : toArray(collect(execution, "take " + limit, () -> counted(super.executeTake(limit))));
  }

  private Tuple2<Object, Iterator<InternalRow>> collect(Execution execution, String part,
      Supplier<Tuple2<Object, Iterator<InternalRow>>> compute) {
    if (execution.shuffles() == null || Repeatable.is(child)) {
      return compute.get();
    }
    Fingerprint fingerprint = execution.fingerprints().ofStage(execute(), child, part);
    String name = "rows " + execution.key(fingerprint);
    InternalRow[] noted = execution.notes().getRows(name, output().size());
    if (noted != null) {
      return counted(noted);
    }
    Tuple2<Object, Iterator<InternalRow>> rows = compute.get();
    boolean fits = (Long) rows._1() <= MAX_NOTED_ROWS;
    if (fits && fingerprint.repeatable()) {
      InternalRow[] all = toArray(rows);
      fits = execution.notes().put(name, Notes.words(all));
      rows = counted(all);
    }
    if (!fits) {
      execution.report(Set.of("a broadcast may have other rows each time, and is too large to record"));
    }
    return rows;
  }

  private static Tuple2<Object, Iterator<InternalRow>> counted(InternalRow[] rows) {
    return new Tuple2<>((long) rows.length, Scala.seq(List.of(rows)).iterator());
  }

  private static InternalRow[] toArray(Tuple2<Object, Iterator<InternalRow>> rows) {
    return Scala.list(rows._2()).toArray(InternalRow[]::new);
  }

  /** So that Spark still finds equal broadcasts, and makes one. */
  @Override
  public SparkPlan doCanonicalize() {
    return child.canonicalized();
  }

  @Override
  protected SparkPlan child() {
    return child;
  }

  @Override
  protected SparkPlan withChild(SparkPlan other) {
    return new DriverRows(other);
  }
}
