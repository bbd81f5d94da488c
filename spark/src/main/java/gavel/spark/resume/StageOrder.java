package gavel.spark.resume;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import gavel.spark.rule.Digest;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.execution.FileSourceScanExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.adaptive.QueryStageExec;
import org.apache.spark.sql.execution.exchange.ReusedExchangeExec;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Tells adaptive execution of finished stages one at a time, in the order in which the last driver heard of them. It
 * plans anew after each, so another order can give another plan, whose stages would all have other fingerprints.
 */
final class StageOrder implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(StageOrder.class);
  private static final ScheduledExecutorService TIMER = ThreadUtils.newDaemonSingleThreadScheduledExecutor("gavel-stage-order");
  /**
   * How long to wait for planning to begin after a stage is announced. None follows a stage that its query has dropped, nor while
   * Spark 3.5 waits for a subquery.
   */
  private static final Duration PLANNING_WAIT = Duration.ofSeconds(1);
  /** If no stage has run for this long, the stage that the notes name next is not in this plan. */
  private static final Duration IDLE_WAIT = Duration.ofSeconds(10);
  private static final int MAX_WAITING = 16;
  private static final Pattern IDS = Pattern.compile("[#_]\\d+|@\\p{XDigit}+|Lambda\\S*");

  private record Finished(String label, Runnable announce) {}

  private final Notes notes;
  private final Deque<Finished> waiting = new ArrayDeque<>();
  /** A digest of the labels so far. The note of that name has the next label. */
  private String announced;
  private int running;
  private boolean planning;
  private boolean closed;
  /** The only action that the timer may still run. Any that was scheduled earlier is ignored. */
  private Runnable timeout;

  /** An order is replayed only under the same name. */
  StageOrder(Notes notes, String name) {
    this.notes = notes;
    this.announced = "order " + name;
  }

  /** Call this once a stage waits for no other, so that it is sure to finish or fail by itself. */
  synchronized void stageStarted() {
    running++;
    advance();
  }

  synchronized void stageFailed() {
    running--;
    advance();
  }

  /** {@code announce} tells Spark of the stage when its turn comes. It must not block. */
  void stageFinished(SparkPlan stage, Runnable announce) {
    Finished finished = new Finished(label(stage), announce);
    synchronized (this) {
      running--;
      waiting.add(finished);
      advance();
    }
  }

  /** Spark has taken in the stages that were announced, and will hear of no more until it has planned. */
  synchronized void planningBegan() {
    if (planning) {
      planning = false;
      advance();
    }
  }

  private void advance() {
    while (closed && !waiting.isEmpty()) {
      waiting.remove().announce().run();
    }
    // A round of planning for each stage of a wide union would cost the square of its width.
    while (waiting.size() > MAX_WAITING && notes.get(announced) == null) {
      announce(waiting.element());
    }
    if (planning) {
      return;
    }
    timeout = null;
    List<String> noted = notes.get(announced);
    Optional<Finished> next = waiting.stream().filter(stage -> noted == null || noted.contains(stage.label())).findFirst();
    if (next.isPresent()) {
      announce(next.get());
    } else if (!waiting.isEmpty() && running == 0) {
      after(IDLE_WAIT, () -> {
        LOG.warn("Gavel stops replaying the order of the last driver's stages, since this plan has other stages");
        announce(waiting.element());
      });
    }
  }

  private void announce(Finished stage) {
    waiting.remove(stage);
    notes.put(announced, List.of(stage.label()));
    announced = Digest.of(announced + " " + stage.label());
    planning = true;
    after(PLANNING_WAIT, this::planningBegan);
    stage.announce().run();
  }

  private void after(Duration wait, Runnable action) {
    timeout = action;
    TIMER.schedule(() -> {
      synchronized (this) {
        if (timeout == action) {
          action.run();
        }
      }
    }, wait.toMillis(), TimeUnit.MILLISECONDS);
  }

  /** Identifies a stage in the order. Unlike a fingerprint, it stays the same when the input has changed or has no version. */
  private static String label(SparkPlan stage) {
    Digest digest = new Digest();
    add(stage, digest);
    return Digest.of(digest.finish());
  }

  private static void add(SparkPlan plan, Digest digest) {
    if (plan instanceof QueryStageExec stage) {
      add(stage.plan(), digest);
    } else if (plan instanceof ReusedExchangeExec reused) {
      add(reused.child(), digest);
    } else {
      digest.add(plan.getClass().getName() + " " + plan.output().size());
      if (plan instanceof FileSourceScanExec scan) {
        digest.add(scan.relation().location().rootPaths().headOption().toString());
      }
      // Sorted, since Spark orders some filters by hash.
      Plans.expressions(plan).stream()
          .map(part -> part instanceof Literal || part instanceof Attribute ? IDS.matcher(part.toString()).replaceAll("")
              : part.getClass().getName()).sorted().forEach(digest::add);
      Scala.list(plan.children()).forEach(child -> add(child, digest));
    }
  }

  @Override
  public synchronized void close() {
    closed = true;
    timeout = null;
    advance();
  }
}
