package gavel.spark.rule;

/**
 * What a finished write records so that a later driver can judge it.
 *
 * @param step its place in the order of the job's writes. A write that is made again keeps its step
 * @param bytes the size of its data files
 * @param writtenMillis when they were complete, by their file system's clock
 * @param removedOutside how many data files it removed that were not this job's
 */
public record Evidence(String session, int step, Role role, Target target, Query query, Inputs inputs, Rows rows,
    long bytes, long writtenMillis, long removedOutside) {
  /** How a write relates to the earlier one of its step. */
  public enum Role {
    /** There is no earlier write. */
    FIRST,
    /** It is the same write, on all that the earlier one read and perhaps more. Its files replace the earlier one's. */
    REDONE,
    /** It overwrites the earlier one with other rows. It may be a correction, or the next turn of a loop. */
    CHANGED,
    /**
     * It only fills the place of a deleted output that cannot be made again, so that the application can get past the
     * finished writes that read it. Its rows may be wrong, so no write may use them.
     */
    STAND_IN
  }
}
