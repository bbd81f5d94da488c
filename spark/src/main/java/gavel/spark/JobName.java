package gavel.spark;

import java.util.function.UnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;
import org.apache.spark.internal.config.ConfigProvider;
import org.apache.spark.internal.config.ConfigReader;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;

/**
 * Works out the name of this run's job. Two runs that share a name are taken for one, and the second skips its writes,
 * so a name with a part missing is an error.
 */
final class JobName {
  private static final Logger LOG = LoggerFactory.getLogger(JobName.class);
  private static final String KEY = "spark.gavel.job";
  /** The application master sets this before it starts the driver. Spark sets spark.app.id only after plugins start. */
  private static final String YARN_APPLICATION_ID = "spark.yarn.app.id";
  /** ConfigReader leaves a reference as it is if it does not know the prefix. */
  private static final Pattern UNKNOWN_PREFIX = Pattern.compile("\\$\\{\\w+:\\S+?}");
  private static final Pattern TEMPLATE = Pattern.compile("\\{\\{.*}}");

  private JobName() {}

  /** Gives the name, and stores it in {@code conf} so that whatever reads the setting later sees the same one. */
  static String resolve(SparkConf conf, UnaryOperator<String> environment) {
    String name = conf.contains(KEY) ? expand(conf, environment) : yarnApplicationId(conf);
    if (TEMPLATE.matcher(name).find()) {
      // Braces are legal in a name, and refusing them would strand a job that already has such a name.
      LOG.warn("{} is {}, which looks like a template that was not rendered. "
          + "If another run has this name, this run's writes will be skipped", KEY, name);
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
      // Even on YARN: a script has probably lost the name, and a resubmission would have another application's id.
      throw new IllegalArgumentException("GavelPlugin needs the setting " + KEY + " to name this run, but it is empty");
    }
    String name = new ConfigReader(requiring("setting", key -> conf.get(key, null)))
        .bindEnv(requiring("environment variable", environment))
        .bindSystem(requiring("system property", System::getProperty))
        .substitute(setting);
    Matcher unknown = UNKNOWN_PREFIX.matcher(name);
    if (unknown.find()) {
      throw new IllegalArgumentException(KEY + " refers to " + unknown.group() + ", but the only prefixes are env and system");
    }
    return name;
  }

  /** Fails where Spark's own providers would leave the reference in the name, or put nothing in its place. */
  private static ConfigProvider requiring(String kind, UnaryOperator<String> lookUp) {
    return variable -> {
      String value = lookUp.apply(variable);
      if (value == null || value.isBlank()) {
        throw new IllegalArgumentException(KEY + " refers to the " + kind + " " + variable + ", which is "
            + (value == null ? "not set" : "empty") + " in the driver");
      }
      return Option.apply(value);
    };
  }
}
