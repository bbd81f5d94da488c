package gavel.spark.rule;

import gavel.spark.rule.Choices.Choice;
import gavel.spark.rule.Evidence.Role;
import gavel.spark.rule.Target.Mode;

/** The verdicts for cases that only the user can decide: what a setting says to do, or else a stop that names the setting. */
record OnConflict(Target target, Choices choices) {
  static final String COULD_DOUBLE = "Skipping it could lose rows, and running it could double them";
  private static final String CHOSEN = Choices.CHANGED_WRITE + " says so";

  Verdict changed(Difference difference, String danger) {
    String how = difference.describe();
    return changed(difference.earlier, (how.isEmpty() ? "" : ", but " + how) + ". " + danger);
  }

  /**
   * For a write that is known to be the finished one, but cannot be made again because a later write would have to be too. The
   * stop offers neither {@code replace} nor {@code run}, under which that later write would apply its change twice.
   */
  Verdict unrepeatable(Difference difference, Remains remains, String reason, String danger) {
    Finished earlier = difference.earlier;
    // To run an append as another write would add its rows to themselves.
    boolean runsAppend = choices.onChangedWrite() == Choice.RUN && target.mode() == Mode.APPEND;
    if (runsAppend && !remains.holdsRows()) {
      return Verdict.run(earlier, Role.REDONE, CHOSEN);
    } else if (!runsAppend && choices.onChangedWrite() != Choice.FAIL) {
      return changed(difference, danger);
    } else if (!remains.inPlace() && !difference.onlyGained()) {
      return missing(earlier, remains, danger + ". ");
    }
    return Verdict.stop("the job has already finished this write, as write-" + earlier.number() + ", but " + reason + ". "
        + danger + ". Undo what is new, or set " + Choices.CHANGED_WRITE
        + "=skip to keep the earlier rows and ignore what is new");
  }

  Verdict noEvidence(Finished earlier) {
    return changed(earlier, ", but an earlier release of Gavel recorded too little to tell whether this is the same "
        + "write on the same input. " + COULD_DOUBLE);
  }

  private Verdict changed(Finished earlier, String why) {
    return switch (choices.onChangedWrite()) {
      case SKIP -> Verdict.skip(earlier, CHOSEN);
      case RUN -> target.mode() == Mode.APPEND ? Verdict.run(null, Role.FIRST, CHOSEN)
          : Verdict.run(earlier, target.overwrites() ? Role.CHANGED : Role.REDONE, CHOSEN);
      case REPLACE -> Verdict.run(earlier, Role.REDONE, CHOSEN);
      case FAIL -> Verdict.stop("the job has already finished write-" + earlier.number() + " there" + why + ". Set "
          + Choices.CHANGED_WRITE + "=skip to keep the earlier rows, =replace to put this write's in their place, or =run if "
          + "this is another write");
    };
  }

  boolean settledMissing() {
    return choices.onMissingOutput() != Choice.FAIL;
  }

  Verdict missing(Finished earlier, Remains remains, String more) {
    String chosen = Choices.MISSING_OUTPUT + " says so";
    // Skipping a moved table's creation would make an empty table, which the application may then rename over the real one.
    boolean maySkip = !target.createsTable() || remains.movedTo().isEmpty();
    if (choices.onMissingOutput() == Choice.RUN) {
      return Verdict.run(earlier, Role.REDONE, chosen);
    } else if (choices.onMissingOutput() == Choice.SKIP && maySkip) {
      return Verdict.skip(earlier, chosen);
    }
    String clue = remains.movedTo().map(path -> "One is now " + path + ". ")
        .or(() -> remains.newerFile().map(file -> file.path() + " is newer, and may hold their rows. "))
        .orElse(more.isEmpty() ? "The rest may have been moved. " : "");
    return Verdict.stop("the job has already finished this write, as write-" + earlier.number() + ", but only "
        + remains.filesLeft() + " of its " + earlier.files() + " files are there. " + clue + more + "Copy them back, or set "
        + Choices.MISSING_OUTPUT + "=run to write them again"
        + (maySkip ? ", or =skip if the application can do without them and will not delete them where they are" : ""));
  }

  static Verdict newContext(Finished earlier) {
    return Verdict.stop("the job has already finished write-" + earlier.number() + " there, under an earlier SparkContext of "
        + "this process. Set " + Choices.NEW_CONTEXT + "=skip if they are the same write, or =run if this is another");
  }

  static Verdict readsStandIn(Finished source) {
    return Verdict.stop("it builds on the output of " + source.describe() + ", which was deleted and could not be made again "
        + "as it was. Put that output back, or set " + Choices.CHANGED_WRITE + "=run to use the rows that are there now");
  }

  static Verdict listedEarly(Finished source) {
    return Verdict.stop("it reads the files of " + source.describe() + " through a DataFrame that was made before that write, "
        + "and that would not have had them in an undisturbed run. Set " + Choices.CHANGED_WRITE + "=run to use them");
  }

  static String readEarly(Finished source) {
    return "the application read the output of " + source.describe() + " before it came to that write, and so got rows that "
        + "an undisturbed run would not have. Any value from that read may be wrong";
  }

  static Verdict carriesEarlyRead(Finished source) {
    return Verdict.stop(readEarly(source) + ". Set " + Choices.CHANGED_WRITE + "=run if this write uses no such value");
  }

  static Verdict sharedDraws(Finished skipped) {
    return Verdict.stop("it shares random values with " + skipped.describe() + ", which was skipped, and they would not match. "
        + "Submit again with " + Choices.REDO_RANDOM + "=true to make that write again, or set " + Choices.CHANGED_WRITE
        + "=run if they need not match");
  }
}
