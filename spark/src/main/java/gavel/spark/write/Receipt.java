package gavel.spark.write;

import gavel.spark.rule.Evidence;
import gavel.spark.rule.Finished;
import java.util.Map;

/**
 * What Gavel keeps of a finished write. {@link Finished} explains the other fields.
 *
 * @param metrics null if there is no evidence
 */
record Receipt(long files, Map<Integer, Long> replaced, int repeats, Evidence evidence, Metrics metrics) {}
