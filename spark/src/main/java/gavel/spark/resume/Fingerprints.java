package gavel.spark.resume;

import gavel.spark.exchange.HookedExchange;
import gavel.spark.plan.Scala;
import gavel.spark.rule.Digest;
import java.util.Arrays;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.SparkConf;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.types.DataTypeUtils;
import org.apache.spark.sql.execution.BaseSubqueryExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.datasources.WriteJobDescription;
import org.apache.spark.sql.execution.exchange.BroadcastExchangeExec;
import org.apache.spark.sql.execution.exchange.Exchange;
import org.apache.spark.sql.internal.SQLConf;

/**
 * Takes the fingerprints of one execution's stages, each once its inputs are there. A saved shuffle counts by its winning
 * attempts, and a broadcast or a subquery by its rows. Any other shuffle counts by its plan, if that is {@link Repeatable}.
 */
final class Fingerprints implements Inputs {
  private final SQLConf conf;
  private final List<Object> environment;
  private final Map<Object, Fingerprint> known = Collections.synchronizedMap(new IdentityHashMap<>());

  Fingerprints(SparkSession session) {
    this.conf = session.sessionState().conf();
    this.environment = List.of(session.version(), Runtime.version().feature(), conf.sessionLocalTimeZone(),
        settings(conf, session.sessionState().newHadoopConf()));
  }

  /** The parts are the stage's plan, and whatever else its tasks are given. The RDD is the plan's. */
  Fingerprint ofStage(RDD<?> rdd, Object... parts) {
    return PlanDigest.of(conf, this, environment, parts, TaskGraph.of(rdd));
  }

  Fingerprint ofWrite(RDD<?> rdd, SparkPlan writeFiles, WriteJobDescription description) {
    return ofStage(rdd, (Object) partsOfWrite(writeFiles, description));
  }

  /**
   * The fingerprint that the first release stored for that write. It was random unless the plan alone fixed every task's rows.
   */
  static String ofFirstRelease(SparkPlan writeFiles, WriteJobDescription description) {
    return PlanDigest.of(writeFiles.conf(), new Inputs() {
      @Override
      public Fingerprint ofExchange(Exchange exchange, boolean readTwice) {
        return null;
      }

      @Override
      public Fingerprint ofSubquery(BaseSubqueryExec subquery) {
        throw new NotRepeatable("it has a subquery");
      }

      @Override
      public boolean hasSplits() {
        return true;
      }
    }, partsOfWrite(writeFiles, description)).value();
  }

  private static Object[] partsOfWrite(SparkPlan writeFiles, WriteJobDescription description) {
    SQLConf conf = writeFiles.conf();
    return new Object[] {writeFiles.sparkContext().version(), Runtime.version().feature(), conf.sessionLocalTimeZone(),
        settings(conf, description.serializableHadoopConf().value()), DataTypeUtils.fromAttributes(description.allColumns()),
        description.allColumns(), writeFiles};
  }

  private static Map<String, String> settings(SQLConf conf, Configuration hadoop) {
    Map<String, String> settings = new TreeMap<>(Scala.sorted(conf.getAllConfs()));
    // The warehouse defaults to the working directory, which a cluster manager makes anew for each driver.
    settings.keySet().removeIf(key -> !key.startsWith("spark.sql.") || key.equals("spark.sql.warehouse.dir"));
    for (Map.Entry<String, String> setting : hadoop) {
      if (setting.getKey().matches("(parquet|orc)\\..*")) {
        settings.put(setting.getKey(), setting.getValue());
      }
    }
    return settings;
  }

  /** What decides how a saved output's bytes are read. */
  static Fingerprint ofShuffleFormat(SparkConf spark) {
    Digest digest = new Digest();
    Stream.of("spark.shuffle.compress", "spark.io.compression.codec").forEach(key -> digest.add(spark.get(key, "")));
    return Fingerprint.of(digest, spark.getBoolean("spark.io.encryption.enabled", false)
        ? Set.of("spark.io.encryption gives each application its own key") : Set.of());
  }

  @Override
  public Fingerprint ofExchange(Exchange exchange, boolean readTwice) {
    MapStage stage = exchange instanceof HookedExchange hooked ? (MapStage) hooked.hooks() : null;
    String rows = stage != null ? stage.savedRows() : exchange.child() instanceof DriverRows broadcast ? broadcast.rows() : null;
    Object shape = exchange instanceof BroadcastExchangeExec broadcast ? broadcast.mode() : exchange.outputPartitioning();
    if (rows != null) {
      return PlanDigest.of(conf, this, rows, exchange.output(), shape);
    }
    return remember(exchange, () -> PlanDigest.of(conf, this, exchange.child(), shape, stage == null ? null : stage.bounds()))
        .with(Repeatable.obstacles(exchange, stage != null, readTwice));
  }

  @Override
  public Fingerprint ofSubquery(BaseSubqueryExec subquery) {
    return remember(subquery, () -> {
      UnsafeProjection toBinary = UnsafeProjection.create(subquery.schema());
      RowSet rows = new RowSet();
      Arrays.stream(subquery.executeCollect()).forEach(row -> rows.add(toBinary.apply(row)));
      return new Fingerprint(rows.toString(), Set.of());
    });
  }

  @Override
  public boolean hasSplits() {
    return true;
  }

  /** Not computeIfAbsent, since taking one fingerprint takes others recursively. */
  private Fingerprint remember(Object input, Supplier<Fingerprint> take) {
    Fingerprint fingerprint = known.get(input);
    if (fingerprint == null) {
      fingerprint = take.get();
      known.put(input, fingerprint);
    }
    return fingerprint;
  }
}
