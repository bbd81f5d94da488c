package gavel.spark.rule;

import java.util.Set;

/**
 * What a write's tasks have staged.
 *
 * @param directories where its data files would go, as URIs
 * @param fingerprint of its physical plan and input files
 */
public record Computed(Rows rows, Set<String> directories, String fingerprint) {
  /** Used when a write's tasks may not run. It matches no recorded rows. */
  public static final Computed UNKNOWN = new Computed(new Rows(0, null, false), Set.of(), "");
}
