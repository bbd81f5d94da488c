package gavel.spark.rule;

import java.util.Locale;
import java.util.function.BinaryOperator;

/** The user's settings for the cases where skipping a write might lose rows and running it might double them. */
public record Choices(Choice onChangedWrite, Choice onMissingOutput, Choice onNewContext, boolean redoRandomWrites) {
  public static final String CHANGED_WRITE = "spark.gavel.onChangedWrite";
  public static final String MISSING_OUTPUT = "spark.gavel.onMissingOutput";
  public static final String NEW_CONTEXT = "spark.gavel.onNewContext";
  public static final String REDO_RANDOM = "spark.gavel.redoRandomWrites";

  enum Choice { FAIL, SKIP, RUN, REPLACE }

  /** Takes a function from a setting's key and its default to its value. */
  public static Choices read(BinaryOperator<String> settings) {
    return new Choices(choice(settings, CHANGED_WRITE, "fail|skip|run|replace"),
        choice(settings, MISSING_OUTPUT, "fail|skip|run"), choice(settings, NEW_CONTEXT, "fail|skip|run"),
        value(settings, REDO_RANDOM, "false|true").equals("true"));
  }

  private static Choice choice(BinaryOperator<String> settings, String key, String allowed) {
    return Choice.valueOf(value(settings, key, allowed).toUpperCase(Locale.ROOT));
  }

  /** The first of the allowed values is the default. */
  private static String value(BinaryOperator<String> settings, String key, String allowed) {
    String given = settings.apply(key, allowed.substring(0, allowed.indexOf('|')));
    String value = given.trim().toLowerCase(Locale.ROOT);
    if (!value.matches(allowed)) {
      throw new IllegalArgumentException(key + " must be one of " + allowed.replace("|", ", ") + ", not " + given);
    }
    return value;
  }
}
