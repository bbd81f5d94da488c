package gavel.spark.rule;

import java.util.Set;

/**
 * What the application has read apart from a write's own scans. A resubmission finds files that an undisturbed run would
 * not have had yet.
 *
 * @param paths all that it has read so, as with collect, a checkpoint or an RDD
 * @param early the tags of skipped writes whose output it read so before it came to them
 * @param listedEarly the tags of skipped writes whose files this write's DataFrame listed before it came to them
 */
public record Reads(Set<String> paths, Set<String> early, Set<String> listedEarly) {}
