package gavel.spark.hosts;

import java.time.Duration;
import org.apache.spark.SparkConf;

/** The job's host settings that the driver must apply itself. The servers apply the blacklist settings when they list hosts. */
record Policy(boolean cleanup, Duration threshold, boolean excuse) {
  /** Reads EMR's keys, and sets the defaults that they need for Spark's own keys. Must run before the scheduler exists. */
  static Policy adopt(SparkConf conf) {
    Policy policy = new Policy(conf.getBoolean("spark.resourceManager.cleanupExpiredHost", true),
        Duration.ofSeconds(conf.getTimeAsSeconds("spark.decommissioning.timeout.threshold", "20s")),
        conf.getBoolean("spark.stage.attempt.ignoreOnDecommissionFetchFailure", true));
    if (policy.excuse) {
      conf.setIfMissing("spark.stage.ignoreDecommissionFetchFailure", "true");
    }
    // Spark has no cap by default, and excused failures must not go on for ever.
    conf.setIfMissing("spark.stage.maxAttempts", "100");
    return policy;
  }
}
