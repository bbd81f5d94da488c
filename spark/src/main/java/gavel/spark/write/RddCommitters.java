package gavel.spark.write;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitterFactory;
import org.apache.hadoop.mapreduce.lib.output.PathOutputCommitter;
import org.apache.hadoop.mapreduce.lib.output.PathOutputCommitterFactory;

/**
 * Hooks RDD saves into Hadoop's two APIs. Outside a covered save, each is the stock committer. In one, aborting a task
 * deletes nothing, since the stock committer knows nothing of its staging.
 */
final class RddCommitters {
  static final String FACTORY_KEY = PathOutputCommitterFactory.COMMITTER_FACTORY_CLASS;

  private RddCommitters() {}

  /** For {@code saveAsNewAPIHadoopFile}. */
  public static final class Factory extends PathOutputCommitterFactory {
    @Override
    public PathOutputCommitter createOutputCommitter(Path output, TaskAttemptContext context) throws IOException {
      // Setting this factory overrides those of single file systems, such as S3A's. So look up the one that it hides.
      Configuration without = new Configuration(context.getConfiguration());
      without.unset(FACTORY_KEY);
      PathOutputCommitterFactory stock = getCommitterFactory(output, without);
      return stock instanceof FileOutputCommitterFactory ? new Mapreduce(output, context)
          : stock.createOutputCommitter(output, context);
    }
  }

  private static final class Mapreduce extends FileOutputCommitter {
    private final RddTask task = RddTask.current();

    Mapreduce(Path output, TaskAttemptContext context) throws IOException {
      super(output, context);
    }

    @Override
    public void setupJob(JobContext job) throws IOException {
      if (!RddSave.begin(getOutputPath(), job.getConfiguration())) {
        super.setupJob(job);
      }
    }

    @Override
    public void commitJob(JobContext job) throws IOException {
      if (!RddSave.commit(job.getConfiguration())) {
        super.commitJob(job);
      }
    }

    @Override
    public void abortJob(JobContext job, JobStatus.State state) throws IOException {
      if (!RddSave.abort()) {
        super.abortJob(job, state);
      }
    }

    @Override
    public Path getWorkPath() throws IOException {
      return task == null ? super.getWorkPath() : task.workPath();
    }

    @Override
    public void setupTask(TaskAttemptContext context) throws IOException {
      if (task == null) {
        super.setupTask(context);
      } else {
        task.setUp(context.getConfiguration());
      }
    }

    @Override
    public boolean needsTaskCommit(TaskAttemptContext context) throws IOException {
      return task != null || super.needsTaskCommit(context);
    }

    @Override
    public void commitTask(TaskAttemptContext context) throws IOException {
      if (task == null) {
        super.commitTask(context);
      } else {
        task.commit(context.getConfiguration());
      }
    }
  }

  /** For {@code saveAsTextFile}, {@code saveAsHadoopFile} and their kin. */
  public static final class Mapred extends org.apache.hadoop.mapred.FileOutputCommitter {
    private final RddTask task = RddTask.current();

    @Override
    public void setupJob(org.apache.hadoop.mapred.JobContext job) throws IOException {
      if (!RddSave.begin(FileOutputFormat.getOutputPath(job.getJobConf()), job.getJobConf())) {
        super.setupJob(job);
      }
    }

    @Override
    public void commitJob(org.apache.hadoop.mapred.JobContext job) throws IOException {
      if (!RddSave.commit(job.getJobConf())) {
        super.commitJob(job);
      }
    }

    @Override
    public void abortJob(org.apache.hadoop.mapred.JobContext job, int state) throws IOException {
      if (!RddSave.abort()) {
        super.abortJob(job, state);
      }
    }

    @Override
    public Path getWorkPath(org.apache.hadoop.mapred.TaskAttemptContext context, Path output) throws IOException {
      return task == null ? super.getWorkPath(context, output) : task.workPath();
    }

    @Override
    public void setupTask(org.apache.hadoop.mapred.TaskAttemptContext context) throws IOException {
      if (task == null) {
        super.setupTask(context);
      } else {
        task.setUp(context.getJobConf());
      }
    }

    @Override
    public boolean needsTaskCommit(org.apache.hadoop.mapred.TaskAttemptContext context) throws IOException {
      return task != null || super.needsTaskCommit(context);
    }

    @Override
    public void commitTask(org.apache.hadoop.mapred.TaskAttemptContext context) throws IOException {
      if (task == null) {
        super.commitTask(context);
      } else {
        task.commit(context.getJobConf());
      }
    }
  }
}
