package gavel.spark.write;

import gavel.spark.publish.Manifest;
import gavel.spark.rule.Rows;
import java.io.IOException;
import org.apache.spark.TaskContext;

/**
 * What an attempt's manifest has beside its files.
 *
 * @param sparkStageAttempt which attempt of Spark's stage made them
 * @param rows null in records of format 1. An RDD save counts no rows, and stores zero
 */
record TaskDetails(int sparkStageAttempt, Rows rows) {
  static TaskDetails ofRunningTask() {
    return new TaskDetails(TaskContext.get().stageAttemptNumber(), Tally.ofRunningTask());
  }

  static TaskDetails of(Manifest manifest) throws IOException {
    return manifest.details(TaskDetails.class);
  }
}
