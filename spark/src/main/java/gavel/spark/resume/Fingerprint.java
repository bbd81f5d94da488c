package gavel.spark.resume;

import gavel.spark.rule.Digest;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.UUID;

/**
 * A digest of everything that a stage's tasks share. Their results are kept only if the value is unchanged.
 *
 * @param obstacles the reasons why what they share cannot be known. If there are any, the value is random
 */
public record Fingerprint(String value, Set<String> obstacles) {
  static Fingerprint of(Digest digest, Set<String> obstacles) {
    return new Fingerprint(digest.finish(), Set.of()).with(obstacles);
  }

  Fingerprint with(Set<String> more) {
    Set<String> all = new LinkedHashSet<>(obstacles);
    all.addAll(more);
    return new Fingerprint(all.isEmpty() ? value : UUID.randomUUID().toString(), all);
  }

  public boolean repeatable() {
    return obstacles.isEmpty();
  }

  public String why() {
    return String.join("; ", obstacles);
  }
}
