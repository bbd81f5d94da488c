package gavel.spark.resume;

import gavel.spark.rule.Digest;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.UUID;

/**
 * Stands for everything that a stage's tasks share. Their results are kept only under an equal value.
 *
 * @param obstacles each reason why that cannot be known. The value is random if there are any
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
