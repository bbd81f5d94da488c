package gavel.spark.rule;

import java.util.Set;

/**
 * What the application has read apart from a write's own scans.
 * A resubmission finds files that an undisturbed run would not have had yet.
 *
 * @param paths the paths that it has read in other ways, such as by collect, a checkpoint or an RDD
 * @param early the tags of skipped writes whose output it read in those ways before it reached them
 * @param listedEarly the tags of skipped writes whose files this write's DataFrame listed before the application reached them
 */
public record Reads(Set<String> paths, Set<String> early, Set<String> listedEarly) {}
