package gavel.spark;

import java.util.function.UnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Works out the name of this run's job. Two runs that share a name are taken for one, and the second skips or replaces
 * the first's writes. So a name with a part missing is an error.
 */
final class JobName {
  private static final Logger LOG = LoggerFactory.getLogger(JobName.class);
  static final String KEY = "spark.gavel.job";
  /** The application master sets this before it starts the driver. Spark sets spark.app.id only after plugins start. */
  private static final String YARN_APPLICATION_ID = "spark.yarn.app.id";
  private static final Pattern VARIABLE = Pattern.compile("\\$\\{env:([^}]+)}");
  private static final Pattern TEMPLATE = Pattern.compile("\\{\\{.*}}|\\$\\{.*}");

  private JobName() {}

  /** Gives the name, and stores it in {@code conf} so that whatever reads the setting later sees the same one. */
  static String resolve(SparkConf conf, UnaryOperator<String> environment) {
    String name = conf.contains(KEY) ? expand(conf, environment) : yarnApplicationId(conf);
    if (TEMPLATE.matcher(name).find()) {
      // Braces are legal in a name, and refusing them would strand a job that already has such a name.
      LOG.warn("{} is {}, which looks like a template that was not rendered. "
          + "If another run has this name, this run will be taken for its resubmission", KEY, name);
    }
    conf.set(KEY, name);
    return name;
  }

  private static String yarnApplicationId(SparkConf conf) {
    boolean inApplicationMaster = conf.get("spark.master", "").equals("yarn")
        && conf.get("spark.submit.deployMode", "").equals("cluster") && conf.contains(YARN_APPLICATION_ID);
    if (!inApplicationMaster) {
      throw new IllegalArgumentException("GavelPlugin needs the setting " + KEY
          + ", a name for this run. It may be left out only in YARN's cluster mode");
    }
    return conf.get(YARN_APPLICATION_ID);
  }

  private static String expand(SparkConf conf, UnaryOperator<String> environment) {
    String setting = conf.get(KEY);
    if (setting.isBlank()) {
      // An empty name is an error even on YARN. A script has probably lost the name, and the application's id is no substitute,
      // since a resubmission gets another.
      throw new IllegalArgumentException("GavelPlugin needs the setting " + KEY + " to name this run, but it is empty");
    }
    return VARIABLE.matcher(setting).replaceAll(reference -> {
      String value = environment.apply(reference.group(1));
      if (value == null || value.isBlank()) {
        throw new IllegalArgumentException(KEY + " refers to the environment variable " + reference.group(1) + ", which is "
            + (value == null ? "not set" : "empty") + " in the driver");
      }
      return Matcher.quoteReplacement(value);
    });
  }
}
