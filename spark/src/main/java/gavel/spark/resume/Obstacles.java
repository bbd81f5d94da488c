package gavel.spark.resume;

import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.execution.BaseSubqueryExec;
import org.apache.spark.sql.execution.ReusedSubqueryExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec;
import org.apache.spark.sql.execution.datasources.WriteFilesExec;
import org.apache.spark.sql.execution.exchange.BroadcastExchangeExec;
import org.apache.spark.sql.execution.exchange.Exchange;
import org.apache.spark.sql.internal.SQLConf;

/** Finds, before a write has run, everything in its plan that would make a new driver repeat finished tasks. */
final class Obstacles implements Inputs {
  private final SQLConf conf;
  private final boolean hooked;
  private final boolean saved;
  private final Map<SparkPlan, Fingerprint> seen = new IdentityHashMap<>();

  private Obstacles(SQLConf conf, boolean hooked, boolean saved) {
    this.conf = conf;
    this.hooked = hooked;
    this.saved = saved;
  }

  /** Takes whether Gavel will be in charge of the plan's exchanges, and whether it will save them. */
  static Set<String> of(SparkPlan command, SQLConf conf, boolean hooked, boolean saved) {
    SparkPlan root = command instanceof AdaptiveSparkPlanExec adaptive ? adaptive.executedPlan() : command;
    SparkPlan writeFiles = root;
    while (!(writeFiles instanceof WriteFilesExec) && writeFiles.children().size() == 1) {
      writeFiles = writeFiles.children().head();
    }
    return PlanDigest.of(conf, new Obstacles(conf, hooked, saved), writeFiles).obstacles();
  }

  @Override
  public Fingerprint ofExchange(Exchange exchange, boolean readTwice) {
    if (!seen.containsKey(exchange)) {
      seen.put(exchange, PlanDigest.of(conf, this, exchange.child()));
    }
    boolean byRows = saved || hooked && exchange instanceof BroadcastExchangeExec && Repeatable.is(exchange.child());
    return seen.get(exchange).with(byRows ? Set.of() : Repeatable.obstacles(exchange, hooked, readTwice));
  }

  @Override
  public Fingerprint ofSubquery(BaseSubqueryExec subquery) {
    if (subquery instanceof ReusedSubqueryExec) {
      return new Fingerprint("", Set.of());
    }
    SparkPlan plan = subquery.child() instanceof AdaptiveSparkPlanExec adaptive ? adaptive.executedPlan() : subquery.child();
    return PlanDigest.of(conf, this, plan)
        .with(saved || Repeatable.is(plan) ? Set.of() : Set.of("a subquery may give other rows each time"));
  }

  @Override
  public boolean hasSplits() {
    return false;
  }
}
