package gavel.spark.resume;

import gavel.spark.plan.Plans;
import gavel.spark.shuffle.ShuffleDirectory;
import java.util.IdentityHashMap;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.BaseSubqueryExec;
import org.apache.spark.sql.execution.ReusedSubqueryExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec;
import org.apache.spark.sql.execution.datasources.WriteFilesExec;
import org.apache.spark.sql.execution.exchange.BroadcastExchangeExec;
import org.apache.spark.sql.execution.exchange.Exchange;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;
import org.apache.spark.sql.internal.SQLConf;

/** Finds, before a write has run, everything in its plan that would make a new driver repeat finished tasks. */
final class Obstacles implements Inputs {
  private final SparkSession session;
  private final SQLConf conf;
  private final SparkPlan command;
  /** Whether Gavel will hook the plan's exchanges. */
  private final boolean hooked;
  /** Why Gavel will not save the plan's shuffles, or null if it will. */
  private final String unsaved;
  private final Map<SparkPlan, Fingerprint> seen = new IdentityHashMap<>();

  Obstacles(SparkSession session, SparkPlan command, boolean hasShuffleDir) {
    this.session = session;
    this.conf = session.sessionState().conf();
    this.command = command instanceof AdaptiveSparkPlanExec adaptive ? adaptive.executedPlan() : command;
    String unhooked = command instanceof AdaptiveSparkPlanExec ? Execution.obstacleToHooks() : "adaptive execution is off";
    this.hooked = unhooked == null;
    this.unsaved = !hasShuffleDir ? ShuffleDirectory.KEY + " is not set"
        : hooked ? ShuffleDirectory.obstacle(session.sparkContext().conf()) : unhooked;
  }

  boolean allowsSaving() {
    return unsaved == null;
  }

  Set<String> find() {
    SparkPlan writeFiles = command;
    while (!(writeFiles instanceof WriteFilesExec) && writeFiles.children().size() == 1) {
      writeFiles = writeFiles.children().head();
    }
    Set<String> found = new LinkedHashSet<>();
    if (Plans.nodesAboveCaches(command).stream().anyMatch(ShuffleExchangeExec.class::isInstance)) {
      found.addAll(allowsSaving() ? Fingerprints.ofShuffleFormat(session.sparkContext().conf()).obstacles()
          : Set.of("its shuffles are not saved, since " + unsaved));
    }
    found.addAll(PlanDigest.of(conf, this, writeFiles).obstacles());
    return found;
  }

  @Override
  public Fingerprint ofExchange(Exchange exchange, boolean readTwice) {
    if (!seen.containsKey(exchange)) {
      seen.put(exchange, PlanDigest.of(conf, this, exchange.child()));
    }
    boolean byRows = allowsSaving() || hooked && exchange instanceof BroadcastExchangeExec && Repeatable.is(exchange.child());
    return seen.get(exchange).with(byRows ? Set.of() : Repeatable.obstacles(exchange, hooked, readTwice));
  }

  @Override
  public Fingerprint ofSubquery(BaseSubqueryExec subquery) {
    if (subquery instanceof ReusedSubqueryExec) {
      return new Fingerprint("", Set.of());
    }
    SparkPlan plan = subquery.child() instanceof AdaptiveSparkPlanExec adaptive ? adaptive.executedPlan() : subquery.child();
    return PlanDigest.of(conf, this, plan)
        .with(allowsSaving() || Repeatable.is(plan) ? Set.of() : Set.of("a subquery may give other rows each time"));
  }

  @Override
  public boolean hasSplits() {
    return false;
  }
}
