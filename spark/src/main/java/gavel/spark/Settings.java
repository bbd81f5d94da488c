package gavel.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.client.Credentials;
import gavel.spark.client.Lease;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.network.util.JavaUtils;
import scala.Tuple2;

/** Turns Spark's settings into a lease on the job that they name. */
final class Settings {
  private static final Map<String, String> FLAGS = Map.of(
      "spark.blacklist.decommissioning.enabled", "blacklistDecommissioning",
      "spark.resourceManager.cleanupExpiredHost", "cleanupExpiredHost",
      "spark.stage.attempt.ignoreOnDecommissionFetchFailure", "ignoreDecommissionFetchFailure");
  private static final Map<String, String> DURATIONS = Map.of(
      "spark.blacklist.decommissioning.timeout", "blacklistDecommissioningTimeout",
      "spark.decommissioning.timeout.threshold", "decommissioningTimeoutThreshold");
  private static final Map<String, String> COUNTS = Map.of(
      "spark.stage.maxConsecutiveAttempts", "maxConsecutiveStageAttempts",
      "spark.stage.maxAttempts", "maxStageAttempts");
  /** Gavel's upper limit for both counts. Spark's own default for spark.stage.maxAttempts is the largest int. */
  private static final int MAX_ATTEMPTS = 10_000;

  private Settings() {}

  static Lease acquire(SparkConf conf) throws InterruptedException {
    Duration timeout = positive(conf, "spark.gavel.timeout", "60s");
    Duration ttl = positive(conf, "spark.gavel.ttl", "10s");
    Credentials credentials = conf.contains("spark.gavel.credentials")
        ? Credentials.read(Path.of(required(conf, "spark.gavel.credentials"))) : null;
    Client client = new Client(required(conf, "spark.gavel.servers"), timeout, credentials);
    return Lease.acquire(client, JobName.resolve(conf, System::getenv), ttl, ttl.plus(timeout), hostPolicy(conf));
  }

  private static ObjectNode hostPolicy(SparkConf conf) {
    ObjectNode policy = Client.object();
    for (Tuple2<String, String> setting : conf.getAll()) {
      String key = setting._1();
      if (FLAGS.containsKey(key)) {
        policy.put(FLAGS.get(key), conf.getBoolean(key, true));
      } else if (DURATIONS.containsKey(key)) {
        policy.put(DURATIONS.get(key), conf.getTimeAsSeconds(key) + "s");
      } else if (COUNTS.containsKey(key)) {
        policy.put(COUNTS.get(key), Math.min(MAX_ATTEMPTS, conf.getInt(key, 0)));
      }
    }
    return policy;
  }

  private static String required(SparkConf conf, String key) {
    String value = conf.get(key, "");
    if (value.isBlank()) {
      throw new IllegalArgumentException("GavelPlugin needs the setting " + key);
    }
    return value;
  }

  private static Duration positive(SparkConf conf, String key, String otherwise) {
    // A bare number means seconds, as for Spark's own time-outs.
    String value = conf.get(key, otherwise).trim();
    long millis = JavaUtils.timeStringAsMs(value.matches("\\d+") ? value + "s" : value);
    if (millis <= 0) {
      throw new IllegalArgumentException(key + " must be positive");
    }
    return Duration.ofMillis(millis);
  }
}
