package gavel.spark.rule;

import java.util.Set;

/**
 * What a write's tasks have staged.
 *
 * @param directories where its data files would go, as URIs
 * @param fingerprint of its physical plan and input files
 */
public record Computed(Rows rows, Set<String> directories, String fingerprint) {
  /** For a write whose tasks may not run. It equals nothing. */
  public static final Computed UNKNOWN = new Computed(new Rows(0, null, false), Set.of(), "");
}
