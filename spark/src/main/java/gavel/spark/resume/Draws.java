package gavel.spark.resume;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import java.time.Instant;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.ThreadLocalRandom;
import java.util.regex.Pattern;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.CurrentDate;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.LocalTimestamp;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Sample;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The clock and the seeds of a write's query. A new driver takes the last one's, or none of its stages would be the same. */
final class Draws {
  private static final Logger LOG = LoggerFactory.getLogger(Draws.class);
  private static final Set<String> CLOCKS = Set.of("CurrentTimestamp", "Now", "CurrentDate", "LocalTimestamp");
  private static final Pattern OTHER_CLOCKS = Pattern.compile("CurrentTime|(Current|Local)Timestamp.+");
  private static final Pattern RELATIVE_TIME = Pattern.compile("(?i)\\s*(now|today|yesterday|tomorrow)\\b");

  private final LogicalPlan insert;
  private final List<Long> seeds;
  private final boolean readsClock;
  private final boolean samplesAnew;
  private final Set<String> obstacles = new LinkedHashSet<>();
  private long clockMicros = DateTimeUtils.instantToMicros(Instant.now());
  private long seedOfSamples = ThreadLocalRandom.current().nextLong();
  private boolean changesSeeds;

  /** Takes the write as it was analyzed. */
  Draws(LogicalPlan insert) {
    this.insert = insert;
    seeds = Seeds.in(insert);
    List<LogicalPlan> nodes = Plans.nodes(insert);
    List<Expression> parts = nodes.stream().flatMap(node -> Scala.list(node.expressions()).stream())
        .flatMap(expression -> Plans.nodes(expression).stream()).toList();
    // All of a query's clocks must show the same time.
    parts.stream().filter(Draws::isOtherClock).findFirst()
        .ifPresent(part -> obstacles.add("the clock of " + part.prettyName() + " cannot be replayed"));
    readsClock = obstacles.isEmpty() && parts.stream().anyMatch(part -> CLOCKS.contains(part.nodeName()));
    samplesAnew = nodes.stream().anyMatch(Draws::hasNoSeed);
    if (seeds.stream().anyMatch(Seeds::isUsed)) {
      obstacles.add("it shares a random seed with an earlier query");
    }
    if (nodes.stream().anyMatch(node -> node instanceof Sample sample && Seeds.of(sample) != null && Seeds.in(node).isEmpty()
        && sample.origin().sqlText().exists(sql -> !sql.toUpperCase(Locale.ROOT).contains("REPEATABLE")))) {
      obstacles.add("its TABLESAMPLE is not REPEATABLE");
    }
  }

  private static boolean isOtherClock(Expression part) {
    // Newer Sparks take the date from the clock to make a timestamp of a time of day.
    return OTHER_CLOCKS.matcher(part.nodeName()).matches()
        || part instanceof Cast cast && cast.dataType().typeName().matches("timestamp.*|date")
        && (cast.child().dataType().typeName().startsWith("time(")
        || cast.child() instanceof Literal text && RELATIVE_TIME.matcher(String.valueOf(text.value())).lookingAt());
  }

  private static boolean hasNoSeed(LogicalPlan node) {
    return node instanceof Sample sample && Seeds.of(sample) == null;
  }

  boolean isEmpty() {
    return seeds.isEmpty() && !readsClock && !samplesAnew;
  }

  Set<String> obstacles() {
    return obstacles;
  }

  /**
   * Takes the values of the note with that name, and notes the values that it ends with. The name must cover the input: an
   * old clock could filter out rows that have arrived since. A note of this driver's own is ignored, since an application
   * that has gone on after a failure may be in its next round.
   */
  void replay(Notes notes, String name, long epoch, Object output) {
    List<String> noted = notes.get(name);
    boolean replays = noted != null && noted.size() == 3 + seeds.size() && Long.parseLong(noted.get(0)) != epoch;
    if (replays) {
      clockMicros = Long.parseLong(noted.get(1));
      seedOfSamples = Long.parseLong(noted.get(2));
      LOG.warn("Gavel continues the write to {} with the clock and the random seeds that it began with, at {}", output,
          DateTimeUtils.microsToInstant(clockMicros));
    }
    List<Long> values = new ArrayList<>(List.of(epoch, clockMicros, seedOfSamples));
    for (long seed : seeds) {
      long value = Seeds.use(seed, replays ? Long.parseLong(noted.get(values.size())) : seed);
      changesSeeds |= value != seed;
      values.add(value);
    }
    notes.put(name, values.stream().map(String::valueOf).toList());
  }

  /** Whether the plan that Spark has made has other values than these. */
  boolean needsNewPlan() {
    return readsClock || samplesAnew || changesSeeds;
  }

  /** {@link Seeds} puts in the others when this is planned. */
  LogicalPlan withValues() {
    SplittableRandom samples = new SplittableRandom(seedOfSamples);
    return Plans.transform(insert, node -> hasNoSeed(node) ? Seeds.withSeed((Sample) node, samples.nextLong()) : node,
        part -> readsClock && CLOCKS.contains(part.nodeName()) ? time(part) : part);
  }

  private Literal time(Expression clock) {
    Object value = clockMicros;
    if (clock instanceof CurrentDate date) {
      value = DateTimeUtils.microsToDays(clockMicros, date.zoneId());
    } else if (clock instanceof LocalTimestamp local) {
      value = DateTimeUtils.localDateTimeToMicros(
          DateTimeUtils.microsToInstant(clockMicros).atZone(local.zoneId()).toLocalDateTime());
    }
    return new Literal(value, clock.dataType());
  }
}
