package gavel.spark.write;

import gavel.spark.client.Journal;
import gavel.spark.client.Journal.Wait;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.spark.ExceptionFailure;
import org.apache.spark.FetchFailed;
import org.apache.spark.TaskFailedReason;
import org.apache.spark.scheduler.JobFailed;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerJobEnd;
import org.apache.spark.scheduler.SparkListenerJobStart;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.SparkListenerTaskStart;
import org.apache.spark.scheduler.TaskInfo;

/** Reports the Spark tasks that fail, and the one that has run longest, to the journal of their Gavel job. */
final class TaskReports extends SparkListener {
  /** A stage that is running. Its tasks are by id, oldest first. */
  private static final class Running {
    final String name;
    final Journal journal;
    final Map<Long, Wait> tasks = new LinkedHashMap<>();
    long idleSinceNanos = System.nanoTime();

    Running(String name, Journal journal) {
      this.name = name;
      this.journal = journal;
    }
  }

  private final Runs runs;
  private final Map<Integer, Journal> sparkJobs = new HashMap<>();
  private final Map<Integer, Running> stages = new LinkedHashMap<>();

  TaskReports(Runs runs) {
    this.runs = runs;
  }

  /** Spark copies a session's settings into the properties of its jobs. */
  private Journal journalOf(Properties properties) {
    return runs.journalOf(properties == null ? "" : properties.getProperty(Runs.JOB, ""));
  }

  @Override
  public void onJobStart(SparkListenerJobStart start) {
    Journal journal = journalOf(start.properties());
    if (journal != null) {
      sparkJobs.put(start.jobId(), journal);
    }
  }

  @Override
  public void onJobEnd(SparkListenerJobEnd end) {
    Journal journal = sparkJobs.remove(end.jobId());
    String error = end.jobResult() instanceof JobFailed failed ? String.valueOf(failed.exception().getMessage()) : null;
    // A cancelled job is not a failure, since a successful query may cancel jobs that it no longer needs.
    if (journal != null && (error == null || !error.contains("Job " + end.jobId() + " cancelled"))) {
      journal.sparkJobEnded(error);
    }
  }

  @Override
  public void onStageSubmitted(SparkListenerStageSubmitted submitted) {
    Journal journal = journalOf(submitted.properties());
    if (journal != null) {
      int id = submitted.stageInfo().stageId();
      stages.put(id, new Running("Spark's " + id + ", " + submitted.stageInfo().name(), journal));
      tellWait(journal);
    }
  }

  @Override
  public void onStageCompleted(SparkListenerStageCompleted completed) {
    Running stage = stages.remove(completed.stageInfo().stageId());
    if (stage != null) {
      tellWait(stage.journal);
    }
  }

  @Override
  public void onTaskStart(SparkListenerTaskStart start) {
    Running stage = stages.get(start.stageId());
    TaskInfo task = start.taskInfo();
    if (stage != null) {
      stage.tasks.put(task.taskId(), new Wait(
          "partition " + task.partitionId() + " of stage \"" + stage.name + "\", running on " + task.host(), System.nanoTime()));
      tellWait(stage.journal);
    }
  }

  @Override
  public void onTaskEnd(SparkListenerTaskEnd end) {
    Running stage = stages.get(end.stageId());
    if (stage == null) {
      return;
    }
    TaskInfo task = end.taskInfo();
    if (end.reason() instanceof TaskFailedReason why && (why.countTowardsTaskFailures() || why instanceof FetchFailed)) {
      String error = why instanceof ExceptionFailure thrown ? thrown.className() + ": " + thrown.description()
          : why.toErrorString();
      stage.journal.attemptFailed(stage.name, task.partitionId(), task.host(), error);
    }
    stage.tasks.remove(task.taskId());
    stage.idleSinceNanos = System.nanoTime();
    tellWait(stage.journal);
  }

  private void tellWait(Journal journal) {
    Wait oldestTask = null;
    Wait forExecutor = null;
    for (Running stage : stages.values()) {
      if (stage.journal == journal && !stage.tasks.isEmpty()) {
        Wait first = stage.tasks.values().iterator().next();
        oldestTask = oldestTask == null || first.sinceNanos() - oldestTask.sinceNanos() < 0 ? first : oldestTask;
      } else if (stage.journal == journal && forExecutor == null) {
        forExecutor = new Wait("an executor that may run stage \"" + stage.name + "\"", stage.idleSinceNanos);
      }
    }
    journal.waitForTasks(oldestTask != null ? oldestTask : forExecutor);
  }
}
