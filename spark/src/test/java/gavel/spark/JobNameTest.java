package gavel.spark;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.StringWriter;
import java.util.Map;
import org.apache.logging.log4j.LogManager;
import org.apache.logging.log4j.core.Appender;
import org.apache.logging.log4j.core.Logger;
import org.apache.logging.log4j.core.appender.WriterAppender;
import org.apache.spark.SparkConf;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("sample")
class JobNameTest {
  private static final String KEY = "spark.gavel.job";
  private static final String APPLICATION = "application_1798156800000_0007";
  private static final Map<String, String> ENVIRONMENT = Map.of("RUN", "2026-12-25", "ODD", "a$1\\b", "EMPTY", "", "BLANK", " ");

  private static SparkConf named(String name) {
    return new SparkConf(false).set(KEY, name);
  }

  private static SparkConf deployed(String master, String mode) {
    return new SparkConf(false).setMaster(master).set("spark.submit.deployMode", mode).set("spark.yarn.app.id", APPLICATION);
  }

  private static void assertResolves(String expected, SparkConf conf) {
    assertEquals(expected, JobName.resolve(conf, ENVIRONMENT::get));
    assertEquals(expected, conf.get(KEY));
  }

  private static void assertRefused(String why, SparkConf conf) {
    String error = assertThrows(IllegalArgumentException.class, () -> JobName.resolve(conf, ENVIRONMENT::get)).getMessage();
    assertTrue(error.contains(KEY) && error.contains(why), error);
  }

  @Test
  void aPlainNameIsKept() {
    assertResolves("nightly/$RUN {1}", named("nightly/$RUN {1}"));
    assertResolves("nightly/${spark.app.name}", named("nightly/${spark.app.name}").setAppName("other"));
    assertResolves("nightly", deployed("yarn", "cluster").set(KEY, "nightly"));
  }

  @Test
  void onlyYarnsClusterModeMayLeaveTheNameOut() {
    assertResolves(APPLICATION, deployed("yarn", "cluster"));
    assertRefused("only in YARN's cluster mode", deployed("yarn", "client"));
    assertRefused("only in YARN's cluster mode", deployed("spark://127.0.0.1:7077", "cluster"));
    assertRefused("only in YARN's cluster mode", deployed("yarn", "cluster").remove("spark.yarn.app.id"));
    assertRefused("only in YARN's cluster mode", new SparkConf(false));
  }

  @Test
  void anEmptyNameIsRefusedEvenOnYarn() {
    assertRefused("empty", named(" "));
    assertRefused("empty", deployed("yarn", "cluster").set(KEY, ""));
  }

  @Test
  void referencesAreReplaced() {
    assertResolves("nightly/2026-12-25/a$1\\b", named("nightly/${env:RUN}/${env:ODD}"));
  }

  @Test
  void aReferenceWithoutAValueIsRefusedByName() {
    assertRefused("environment variable MISSING, which is not set", named("${env:RUN}/${env:MISSING}"));
    assertRefused("environment variable EMPTY, which is empty", named("nightly/${env:EMPTY}"));
    assertRefused("environment variable BLANK, which is empty", named("nightly/${env:BLANK}"));
  }

  @Test
  void anUnrenderedTemplateIsKeptWithAWarning() {
    StringWriter log = new StringWriter();
    Appender appender = WriterAppender.newBuilder().setName("captured").setTarget(log).build();
    appender.start();
    Logger logger = (Logger) LogManager.getLogger(JobName.class);
    logger.addAppender(appender);
    try {
      assertResolves("nightly/{1}", named("nightly/{1}"));
      assertEquals("", log.toString());
      assertResolves("nightly/{{ run_id }}", named("nightly/{{ run_id }}"));
      assertTrue(log.toString().contains("nightly/{{ run_id }}, which looks like a template"), log.toString());
    } finally {
      logger.removeAppender(appender);
    }
  }
}
