package gavel.spark.resume;

import java.util.UUID;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.datasources.WriteJobDescription;

/**
 * Stands for which rows a write puts in which partition. Old output is kept only under an equal value.
 *
 * @param obstacle why two runs of the plan may differ, or null if they cannot
 */
public record Fingerprint(String value, String obstacle) {
  public static Fingerprint of(SparkPlan writeFiles, WriteJobDescription description) {
    try {
      return new Fingerprint(PlanDigest.of(writeFiles, description), null);
    } catch (NotRepeatable e) {
      return never(e.getMessage());
    } catch (RuntimeException | LinkageError e) {
      // As under a Spark whose internals differ from those that this was built against.
      return never("its plan could not be read: " + e);
    }
  }

  private static Fingerprint never(String obstacle) {
    return new Fingerprint(UUID.randomUUID().toString(), obstacle);
  }

  public boolean repeatable() {
    return obstacle == null;
  }

  /** Its message completes a log line. */
  public static final class NotRepeatable extends RuntimeException {
    NotRepeatable(String obstacle) {
      super(obstacle);
    }
  }
}
