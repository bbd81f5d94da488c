package gavel.spark.resume;

import gavel.spark.exchange.HookedExchange;
import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import gavel.spark.plan.Scope;
import gavel.spark.rule.Digest;
import gavel.spark.shuffle.ShuffleDirectory;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkEnv;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.exchange.BroadcastExchangeExec;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;

/** One execution of a write's physical plan, and what its stages share. */
public final class Execution implements AutoCloseable {
  private static final Scope<Execution> SCOPE = new Scope<>("spark.gavel.internal.execution");

  private final SparkPlan command;
  private final Notes notes;
  private final StageOrder order;
  private final ShuffleDirectory shuffles;
  private final Fingerprints fingerprints;
  private final Consumer<Set<String>> report;
  private final Map<String, AtomicInteger> repeats = new ConcurrentHashMap<>();
  private final CompletableFuture<Void> closed = new CompletableFuture<>();

  /** {@code shuffles} is null if shuffles are not saved. */
  Execution(SparkSession session, SparkPlan command, Notes notes, String likeness, ShuffleDirectory shuffles,
      Consumer<Set<String>> report) {
    this.command = command;
    this.notes = notes;
    this.order = new StageOrder(notes, likeness);
    this.shuffles = shuffles;
    this.fingerprints = new Fingerprints(session);
    this.report = report;
  }

  /** Runs the action, which must execute the plan. */
  void run(Runnable action) {
    SCOPE.run(this, action);
  }

  /**
   * Returns the execution that this thread works for if the node is in its plan, or else null. Caches and sources run plans of
   * their own, which outlive the execution.
   */
  static Execution owning(SparkPlan node) {
    Execution execution = SCOPE.current();
    return execution != null && Plans.nodesAboveCaches(execution.command).stream().anyMatch(own -> own == node) ? execution
        : null;
  }

  /** A rule for each stage that adaptive execution has finished planning. */
  public static SparkPlan addHooks(SparkPlan stage) {
    Execution execution = SCOPE.current();
    if (execution == null) {
      return stage;
    }
    if (stage.getClass() == ShuffleExchangeExec.class) {
      return hook((ShuffleExchangeExec) stage);
    }
    if (stage instanceof BroadcastExchangeExec broadcast) {
      return broadcast.withNewChildren(Scala.seq(List.of(new DriverRows(broadcast.child()))));
    }
    boolean varyingResult = execution.shuffles != null && !stage.supportsColumnar() && stage.output().size() == 1
        && !Repeatable.is(stage);
    return varyingResult ? new DriverRows(stage) : stage;
  }

  private static SparkPlan hook(ShuffleExchangeExec exchange) {
    boolean pipelined = exchange.productIterator().contains(true); // Its only boolean field, which Spark 3.5 lacks.
    if (pipelined || obstacleToHooks() != null) {
      return exchange;
    }
    return new HookedExchange(exchange, hooked -> {
      Execution execution = owning(hooked);
      return execution == null ? null : new MapStage(execution, hooked);
    });
  }

  /** Why Gavel must leave this application's shuffles to Spark, or null. */
  static String obstacleToHooks() {
    String version = SparkContext.getOrCreate().version();
    if (!version.matches("(3\\.5|4\\.3)\\..*")) {
      return "this jar does not know the shuffles of Spark " + version;
    }
    return SparkEnv.get().shuffleManager().getClass() == SortShuffleManager.class ? null : "spark.shuffle.manager is set";
  }

  /** A rule for the start of each round of adaptive planning. */
  public static LogicalPlan notePlanning(LogicalPlan plan) {
    Execution execution = SCOPE.current();
    if (execution != null) {
      execution.order.planningBegan();
    }
    return plan;
  }

  /** A stage's key. Two stages with the same fingerprint get different keys, or they would share their random values. */
  String key(Fingerprint fingerprint) {
    report(fingerprint.obstacles());
    return Digest.of(fingerprint.value() + " "
        + repeats.computeIfAbsent(fingerprint.value(), unseen -> new AtomicInteger()).getAndIncrement());
  }

  void report(Set<String> obstacles) {
    report.accept(obstacles);
  }

  void atClose(Runnable action) {
    closed.thenRun(action);
  }

  Notes notes() {
    return notes;
  }

  StageOrder order() {
    return order;
  }

  ShuffleDirectory shuffles() {
    return shuffles;
  }

  Fingerprints fingerprints() {
    return fingerprints;
  }

  @Override
  public void close() {
    closed.complete(null);
    order.close();
    if (shuffles != null) {
      shuffles.close();
    }
  }
}
