package gavel.spark.resume;

import gavel.spark.plan.Fields;
import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import java.time.Instant;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.CTERelationDef;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Sample;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.sql.execution.CacheManager;
import org.apache.spark.sql.execution.CachedData;

/**
 * A write's draws: the clock and the random seeds of its query. A new driver reuses the last driver's, or none of its stages
 * would be the same. They are put into the plan before it is optimized, since they cannot be found in it afterwards.
 */
public final class Draws {
  /** What a plan is made with. */
  private record Values(long clockMicros, long seedOfSample, List<Long> seeds) {}

  private final LogicalPlan insert;
  private final List<Long> seeds;
  private final boolean readsClock;
  private final boolean setsClock;
  private final boolean seedsSample;
  private final Set<String> obstacles = new LinkedHashSet<>();
  private final Values planned;
  private Values values;

  /** Takes the write as it was analyzed. */
  public Draws(SparkSession session, LogicalPlan insert) {
    this.insert = insert;
    seeds = Seeds.in(insert);
    List<LogicalPlan> nodes = Plans.nodes(insert);
    List<Expression> clocks = Clock.readersIn(insert);
    long unseeded = nodes.stream().filter(Draws::hasNoSeed).count();
    boolean changeable = (!clocks.isEmpty() || unseeded > 0) && !cachesDraws(session);
    readsClock = !clocks.isEmpty();
    String fixedClock = !readsClock ? null : !Clock.isReplayed(session.sessionState().conf())
        ? "spark.gavel.replayClock is false"
        : !changeable ? "a cached query reads the clock or has a sample with no seed"
        : clocks.stream().filter(clock -> !Clock.isSettable(clock))
            .map(clock -> "it uses " + clock.sql()).findFirst().orElse(null);
    setsClock = readsClock && fixedClock == null;
    // Only a single unseeded sample is given a seed. Whether two of them give the same rows depends on Spark's plan.
    seedsSample = unseeded == 1 && changeable && nodes.stream().noneMatch(CTERelationDef.class::isInstance);
    if (fixedClock != null) {
      obstacles.add("its clock is not replayed, since " + fixedClock);
    }
    if (unseeded > 0 && !seedsSample || nodes.stream().anyMatch(Draws::hasSmallDrawnSeed)) {
      obstacles.add("a sample has no seed");
    }
    planned = new Values(DateTimeUtils.instantToMicros(Instant.now()), ThreadLocalRandom.current().nextLong(),
        seeds.stream().map(Seeds::standIn).toList());
    values = planned;
  }

  /** Whether a cached plan reads the clock or has an unseeded sample. Spark would not find that cache once they are replaced. */
  private static boolean cachesDraws(SparkSession session) {
    Object caches = Fields.get(CacheManager.class, session.sharedState().cacheManager(), "cachedData");
    return Scala.list((scala.collection.Iterable<?>) caches).stream().map(cache -> ((CachedData) cache).plan())
        .anyMatch(plan -> !Clock.readersIn(plan).isEmpty() || Plans.nodes(plan).stream().anyMatch(Draws::hasNoSeed));
  }

  private static boolean hasNoSeed(LogicalPlan node) {
    return node instanceof Sample sample && Seeds.of(sample) == null;
  }

  /** Spark 3.5 draws a small seed for TABLESAMPLE, which cannot be told from the seed of another query. */
  private static boolean hasSmallDrawnSeed(LogicalPlan node) {
    return node instanceof Sample sample && Seeds.of(sample) != null
        && sample.origin().sqlText().exists(sql -> !sql.toUpperCase(Locale.ROOT).contains("REPEATABLE"));
  }

  /** Records the use of the clock and seeds by a query that is not a write, and returns it with any replaced seeds put in. */
  public static LogicalPlan use(LogicalPlan query) {
    Clock.noteQuery(query);
    List<Long> seeds = Seeds.in(query);
    seeds.forEach(seed -> Seeds.use(seed, seed));
    return Seeds.replace(query, seeds);
  }

  /** Called when the SparkContext has stopped, and its queries with it. */
  public static void forget() {
    Clock.forget();
    Seeds.forget();
  }

  public LogicalPlan analyzed() {
    return insert;
  }

  /** The write's plan, with the current clock and seeds put in. */
  public LogicalPlan plan() {
    return Seeds.replace(!setsClock && !seedsSample ? insert : Plans.transform(insert,
        node -> seedsSample && hasNoSeed(node) ? Seeds.withSeed((Sample) node, values.seedOfSample()) : node,
        part -> setsClock ? Clock.set(part, values.clockMicros()) : part), seeds);
  }

  /** Marks the seeds as used, so that no later write replaces them. A write that is skipped needs this too. */
  public void useSeeds() {
    seeds.forEach(seed -> Seeds.use(seed, seed));
  }

  /** For a write that is left to Spark. Gives false if another write has replaced one of its seeds since it was planned. */
  public boolean useAsPlanned() {
    Clock.noteQuery(insert);
    useSeeds();
    return seeds.stream().map(Seeds::standIn).toList().equals(planned.seeds());
  }

  /** The reasons why the next driver will not get the same values. Must be called before {@link #settle}. */
  Set<String> obstacles(boolean inputHasVersion) {
    Set<String> all = new LinkedHashSet<>(obstacles);
    if (seeds.stream().anyMatch(Seeds::isUsed)) {
      all.add("it shares a random seed with an earlier query");
    }
    if (setsClock && Clock.wasReadByQuery()) {
      all.add("an earlier query has read the clock");
    }
    if (isReplayable() && !inputHasVersion) {
      all.add("its clock and seeds are not replayed, since not all of its input has a version");
    }
    return all;
  }

  boolean isReplayable() {
    return setsClock || seedsSample || !seeds.isEmpty();
  }

  /**
   * Adopts the values in an earlier driver's note, or keeps the planned ones if the note is null. This driver's own note is
   * ignored, since an application that has gone on after a failure may be in its next round.
   */
  void settle(List<String> note, long epoch) {
    boolean replays = note != null && note.size() == 3 + seeds.size() && Long.parseLong(note.get(0)) != epoch;
    List<Long> noted = replays ? note.stream().map(Long::valueOf).toList() : null;
    values = new Values(replays && setsClock && !Clock.wasRead() ? noted.get(1) : planned.clockMicros(),
        replays && seedsSample ? noted.get(2) : planned.seedOfSample(),
        IntStream.range(0, seeds.size()).mapToObj(i -> Seeds.use(seeds.get(i), replays ? noted.get(3 + i) : seeds.get(i)))
            .toList());
    if (readsClock && oldClock() == null) {
      Clock.noteWrite();
    }
  }

  List<String> note(long epoch) {
    return Stream.concat(Stream.of(epoch, values.clockMicros(), values.seedOfSample()), values.seeds().stream())
        .map(String::valueOf).toList();
  }

  /** The replayed time, or null if the write uses the real time. */
  Instant oldClock() {
    return values.clockMicros() == planned.clockMicros() ? null : DateTimeUtils.microsToInstant(values.clockMicros());
  }

  /** Whether the settled values differ from those that Spark planned with. */
  boolean needsNewPlan() {
    return !values.equals(planned);
  }
}
