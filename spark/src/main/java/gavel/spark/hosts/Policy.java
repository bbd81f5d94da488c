package gavel.spark.hosts;

import java.time.Duration;
import org.apache.spark.SparkConf;

/** The job's settings that the driver must carry out itself. Gavel applies the blacklist's, in what it lists. */
record Policy(boolean cleanup, Duration threshold, boolean excuse) {
  /** Reads EMR's keys, and gives Spark's own the defaults that they rest on. The scheduler must not exist yet. */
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
