package gavel.spark.rule;

import java.util.Map;

/**
 * A write that the job has published.
 *
 * @param number the number of its stage
 * @param files how many data files it published
 * @param replaced how many data files it removed of the job's other writes, by their numbers
 * @param repeats the number of the earlier write of its step, or {@link #NONE}
 * @param evidence null for an RDD save, and in the first format of records
 */
public record Finished(int number, String tag, String place, String fingerprint, long files, Map<Integer, Long> replaced,
    int repeats, Evidence evidence) {
  public static final int NONE = -1;

  boolean standIn() {
    return evidence != null && evidence.role() == Evidence.Role.STAND_IN;
  }

  /** For messages, with the name that `gavel job show` gives it. */
  String describe() {
    return "write-" + number + (evidence == null ? "" : " (to " + evidence.target().scope() + ")");
  }
}
