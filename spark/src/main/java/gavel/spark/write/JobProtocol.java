package gavel.spark.write;

import gavel.spark.plan.Scala;
import java.util.List;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.spark.SparkEnv;
import org.apache.spark.internal.io.FileCommitProtocol;
import org.apache.spark.internal.io.FileNameSpec;
import scala.Option;

/**
 * The commit protocol that Spark instantiates. In a write that Gavel covers, it keeps Spark from touching the output. In any
 * other, it logs a warning and delegates to the protocol that Spark would have used.
 */
@SuppressWarnings("deprecation") // Spark 3.5 demands the methods that Spark 4 deprecates.
public final class JobProtocol extends ProtocolBase {
  static final String KEY = "spark.sql.sources.commitProtocolClass";
  static final String STOCK_KEY = "spark.gavel.internal.stockCommitProtocolClass";

  /** Null in a covered write, whose tasks get a {@link TaskProtocol} instead of this. */
  private final FileCommitProtocol stock;

  public JobProtocol(String jobId, String path, boolean dynamicPartitionOverwrite) {
    if (FileWrite.running() != null) {
      stock = null;
      return;
    }
    Uncovered.warn(path);
    stock = FileCommitProtocol.instantiate(SparkEnv.get().conf().get(STOCK_KEY), jobId, path, dynamicPartitionOverwrite);
  }

  @Override
  public void setupJob(JobContext job) {
    if (stock != null) {
      stock.setupJob(job);
    }
  }

  @Override
  void commit(JobContext job, List<TaskCommitMessage> messages) {
    if (stock != null) {
      stock.commitJob(job, Scala.seq(messages));
    }
  }

  @Override
  public void abortJob(JobContext job) {
    if (stock != null) {
      stock.abortJob(job);
    }
  }

  @Override
  public boolean deleteWithJob(FileSystem fs, Path path, boolean recursive) {
    return stock.deleteWithJob(fs, path, recursive);
  }

  @Override
  public void onTaskCommit(TaskCommitMessage message) {
    stock.onTaskCommit(message);
  }

  @Override
  public void setupTask(TaskAttemptContext task) {
    stock.setupTask(task);
  }

  @Override
  public String newTaskTempFile(TaskAttemptContext task, Option<String> directory, String extension) {
    return stock.newTaskTempFile(task, directory, extension);
  }

  @Override
  public String newTaskTempFile(TaskAttemptContext task, Option<String> directory, FileNameSpec spec) {
    return stock.newTaskTempFile(task, directory, spec);
  }

  @Override
  public String newTaskTempFileAbsPath(TaskAttemptContext task, String directory, String extension) {
    return stock.newTaskTempFileAbsPath(task, directory, extension);
  }

  @Override
  public String newTaskTempFileAbsPath(TaskAttemptContext task, String directory, FileNameSpec spec) {
    return stock.newTaskTempFileAbsPath(task, directory, spec);
  }

  @Override
  public TaskCommitMessage commitTask(TaskAttemptContext task) {
    return stock.commitTask(task);
  }

  @Override
  public void abortTask(TaskAttemptContext task) {
    stock.abortTask(task);
  }
}
