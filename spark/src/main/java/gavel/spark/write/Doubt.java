package gavel.spark.write;

import java.util.Locale;
import org.apache.spark.sql.internal.SQLConf;

/** What to do when skipping a write might lose rows and running it might double them. Only the user can know. */
enum Doubt {
  FAIL, SKIP, RUN;

  static final String CHANGED_WRITE = "spark.gavel.onChangedWrite";
  static final String MISSING_OUTPUT = "spark.gavel.onMissingOutput";
  static final String NEW_CONTEXT = "spark.gavel.onNewContext";

  static Doubt of(SQLConf conf, String key) {
    String value = conf.getConfString(key, "fail");
    try {
      return valueOf(value.toUpperCase(Locale.ROOT));
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException(key + " must be fail, skip or run, not " + value, e);
    }
  }
}
