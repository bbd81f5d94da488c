package gavel.spark.resume;

import gavel.spark.plan.Plans;
import java.time.LocalDateTime;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.CurrentDate;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.LocalTimestamp;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.sql.internal.SQLConf;

/** The functions of a query that read the current time. All of them must show the same time. */
final class Clock {
  private static final Set<String> SETTABLE = Set.of("CurrentTimestamp", "Now", "CurrentDate", "LocalTimestamp");
  private static final Pattern OTHERS = Pattern.compile("CurrentTime|(Current|Local)Timestamp.+");
  private static final Pattern RELATIVE_TIME = Pattern.compile("(?i)\\s*(now|today|yesterday|tomorrow)\\b");
  private static final String REPLAY = "spark.gavel.replayClock";

  private static volatile boolean readByWrite;
  private static volatile boolean readByQuery;

  private Clock() {}

  static boolean isReplayed(SQLConf conf) {
    String setting = conf.getConfString(REPLAY, "true").strip();
    if (!setting.matches("(?i)true|false")) {
      throw new IllegalArgumentException(REPLAY + " must be true or false, not \"" + setting + "\"");
    }
    return Boolean.parseBoolean(setting);
  }

  /** Whether this application has seen the real time. No later query may then see an earlier one. */
  static boolean wasRead() {
    return readByWrite || readByQuery;
  }

  /**
   * Whether a query that is not a write has read the clock. The next driver runs such a query again, but skips a finished write.
   */
  static boolean wasReadByQuery() {
    return readByQuery;
  }

  static void noteQuery(LogicalPlan query) {
    if (!readByQuery && !readersIn(query).isEmpty()) {
      readByQuery = true;
    }
  }

  static void noteWrite() {
    readByWrite = true;
  }

  static void forget() {
    readByWrite = false;
    readByQuery = false;
  }

  static List<Expression> readersIn(LogicalPlan plan) {
    return Plans.nodes(plan).stream().flatMap(node -> Plans.expressions(node).stream())
        .filter(part -> isSettable(part) || isOther(part)).toList();
  }

  static boolean isSettable(Expression part) {
    return SETTABLE.contains(part.nodeName());
  }

  private static boolean isOther(Expression part) {
    if (part instanceof Cast cast && cast.dataType().typeName().matches("timestamp.*|date")) {
      // Newer Sparks take the date from the clock to make a timestamp of a time of day.
      return cast.child().dataType().typeName().startsWith("time(")
          || cast.child() instanceof Literal text && RELATIVE_TIME.matcher(String.valueOf(text.value())).lookingAt();
    }
    return OTHERS.matcher(part.nodeName()).matches();
  }

  /** Replaces a settable clock function by a literal of that time. Any other expression is returned unchanged. */
  static Expression set(Expression part, long micros) {
    if (part instanceof CurrentDate date) {
      return new Literal(DateTimeUtils.microsToDays(micros, date.zoneId()), part.dataType());
    } else if (part instanceof LocalTimestamp local) {
      LocalDateTime time = LocalDateTime.ofInstant(DateTimeUtils.microsToInstant(micros), local.zoneId());
      return new Literal(DateTimeUtils.localDateTimeToMicros(time), part.dataType());
    }
    return isSettable(part) ? new Literal(micros, part.dataType()) : part;
  }
}
