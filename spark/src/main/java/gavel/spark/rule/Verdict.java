package gavel.spark.rule;

import gavel.spark.rule.Evidence.Role;

/**
 * What to do with a write.
 *
 * @param earlier the finished write that this one is matched with, or null
 * @param role what a write that runs is to the earlier one
 * @param reason a clause for the log or the error, or empty if there is nothing to report
 */
public record Verdict(Action action, Finished earlier, Role role, String reason) {
  public enum Action {
    SKIP,
    /** Run its tasks, and ask again with their rows. */
    COMPARE,
    /** Publish it. If its tasks have not run yet, run them and ask again, as for COMPARE. */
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
