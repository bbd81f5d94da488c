package gavel.spark.rule;

import gavel.spark.rule.Evidence.Role;

/**
 * What to do with a write.
 *
 * @param earlier the finished write that this one is taken for, or null
 * @param role what a write that runs is to the earlier one
 * @param reason completes a sentence about the write. It is empty if the job has nothing to say about it
 */
public record Verdict(Action action, Finished earlier, Role role, String reason) {
  public enum Action {
    SKIP,
    /** Run its tasks, and ask again with their rows. */
    COMPARE,
    /** Before its tasks have run, this too means to run them and ask again. */
    RUN,
    STOP
  }

  static final Verdict NEW = run(null, Role.FIRST, "");
  static final Verdict COMPARE = new Verdict(Action.COMPARE, null, null, "");

  static Verdict skip(Finished earlier, String reason) {
    return new Verdict(Action.SKIP, earlier, null, reason);
  }

  static Verdict run(Finished earlier, Role role, String reason) {
    return new Verdict(Action.RUN, earlier, role, reason);
  }

  static Verdict stop(String reason) {
    return new Verdict(Action.STOP, null, null, reason);
  }
}
