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

/** The functions of a query that read the current time. All of them must show the same one. */
final class Clock {
  private static final Set<String> SETTABLE = Set.of("CurrentTimestamp", "Now", "CurrentDate", "LocalTimestamp");
  private static final Pattern OTHERS = Pattern.compile("CurrentTime|(Current|Local)Timestamp.+");
  private static final Pattern RELATIVE_TIME = Pattern.compile("(?i)\\s*(now|today|yesterday|tomorrow)\\b");

  private Clock() {}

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

  /** Gives any other expression back. */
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
