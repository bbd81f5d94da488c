package gavel.spark.resume;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.sql.catalyst.expressions.ExpressionWithRandomSeed;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Sample;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import scala.Option;

/**
 * Replaces the seeds that Spark has drawn for this application by those of an earlier driver. Several queries can share a
 * seed, as the parts of a {@code randomSplit} do. So a seed is replaced only before any query has used it, and then in all.
 */
final class Seeds {
  /** Spark's and PySpark's seeds have 63 or 64 bits. A smaller one may be a user's, such as a time in microseconds. */
  private static final long LEAST_DRAWN = 1L << 53;
  private static final int SEED_OF_SAMPLE = 3;
  /** Each seed that a query has used, mapped to the seed that took its place, which may be itself. */
  private static final Map<Long, Long> USED = new ConcurrentHashMap<>();
  private static final Set<Long> IN_EFFECT = new HashSet<>();

  private Seeds() {}

  /** The seeds that Spark drew for the plan, in the order in which they appear. */
  static List<Long> in(LogicalPlan plan) {
    Set<Long> seeds = new LinkedHashSet<>();
    for (LogicalPlan node : Plans.nodes(plan)) {
      seeds.add(drawn(node));
      Plans.expressions(node).forEach(part -> seeds.add(drawn(part)));
    }
    seeds.remove(null);
    return List.copyOf(seeds);
  }

  static boolean isUsed(long seed) {
    return USED.containsKey(seed);
  }

  /**
   * Fixes and returns the replacement for a seed. That is {@code wish}, unless the seed already has a replacement, or
   * {@code wish} is already in effect.
   */
  static synchronized long use(long seed, long wish) {
    long value = USED.computeIfAbsent(seed, unused -> IN_EFFECT.contains(wish) ? seed : wish);
    IN_EFFECT.add(value);
    return value;
  }

  static synchronized void forget() {
    USED.clear();
    IN_EFFECT.clear();
  }

  /** Puts the replacements into the plan. {@code seeds} must be the result of {@link #in} for that plan. */
  static LogicalPlan replace(LogicalPlan plan, List<Long> seeds) {
    if (seeds.stream().allMatch(seed -> standIn(seed) == seed)) {
      return plan;
    }
    return Plans.transform(plan, node -> drawn(node) == null ? node : withSeed((Sample) node, standIn(drawn(node))),
        part -> drawn(part) == null ? part : ((ExpressionWithRandomSeed) part).withNewSeed(standIn(drawn(part))));
  }

  static long standIn(long seed) {
    return USED.getOrDefault(seed, seed);
  }

  /** The sample's seed, or null if Spark will draw one when it runs, as newer versions do. */
  static Long of(Sample sample) {
    Object seed = sample.productElement(SEED_OF_SAMPLE);
    return (Long) (seed instanceof Option<?> option ? option.getOrElse(() -> null) : seed);
  }

  static Sample withSeed(Sample sample, long seed) {
    return Scala.with(sample, SEED_OF_SAMPLE,
        sample.productElement(SEED_OF_SAMPLE) instanceof Option ? Option.apply(seed) : seed);
  }

  /** Null unless the node has a seed that Spark drew. */
  private static Long drawn(TreeNode<?> node) {
    Long seed = node instanceof Sample sample ? of(sample)
        : node instanceof ExpressionWithRandomSeed random && random.seedExpression() instanceof Literal literal
            && literal.value() instanceof Long value ? value : null;
    return seed == null || Math.abs(seed) < LEAST_DRAWN
        || node.origin().sqlText().exists(sql -> sql.contains(Long.toString(Math.abs(seed)))) ? null : seed;
  }
}
