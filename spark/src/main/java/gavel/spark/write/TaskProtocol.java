package gavel.spark.write;

import gavel.spark.stage.Ballot;
import gavel.spark.store.ForklessFileSystem;
import gavel.spark.store.Store;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.spark.TaskContext;
import org.apache.spark.internal.io.FileNameSpec;
import scala.Option;

/** A task's side of a write: it stages files in a directory of its own, and commits their names in one step. */
@SuppressWarnings("deprecation") // Spark 3.5 demands the methods that Spark 4 deprecates.
final class TaskProtocol extends ProtocolBase {
  private final Path output;
  private final Layout layout;
  private Ballot ballot;
  private transient List<String> files;
  private transient boolean sent;

  TaskProtocol(Path output, Layout layout) {
    this.output = output;
    this.layout = layout;
  }

  /** For the tasks of Spark jobs that are submitted from now on, each of which gets its own copy of this. */
  void use(Ballot next) {
    ballot = next;
  }

  @Override
  public void setupTask(TaskAttemptContext context) {
    files = new ArrayList<>();
    sent = false;
    try {
      if ("file".equals(output.toUri().getScheme())) {
        ForklessFileSystem.use(context.getConfiguration());
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public String newTaskTempFile(TaskAttemptContext context, Option<String> directory, FileNameSpec spec) {
    String file = (directory.isDefined() ? directory.get() + "/" : "")
        + spec.prefix() + layout.fileName(TaskContext.getPartitionId(), ballot.attempt()) + spec.suffix();
    files.add(file);
    return new Path(output.toUri().getScheme(), output.toUri().getAuthority(), staged(file)).toString();
  }

  @Override
  public String newTaskTempFile(TaskAttemptContext context, Option<String> directory, String extension) {
    return newTaskTempFile(context, directory, new FileNameSpec("", extension));
  }

  @Override
  public String newTaskTempFileAbsPath(TaskAttemptContext context, String directory, String extension) {
    throw new UnsupportedOperationException("A partition moved to " + directory + " while Gavel was writing the table");
  }

  @Override
  public TaskCommitMessage commitTask(TaskAttemptContext context) {
    try {
      Manifest manifest = Manifest.take(Store.of(output, context.getConfiguration()), layout.staging(ballot.attempt()));
      if (!manifest.files().keySet().containsAll(files)) {
        throw new IOException("A file in " + layout.staging(ballot.attempt()) + " has vanished");
      }
      sent = true;
      ballot.commit(manifest, Manifest.class);
      return new TaskCommitMessage(manifest.sparkStageAttempt());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public void abortTask(TaskAttemptContext context) {
    // Once Commit is sent, a late copy of it may still win.
    if (!sent) {
      try {
        Store.of(output, context.getConfiguration()).deleteTree(layout.staging(ballot.attempt()));
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }

  private String staged(String file) {
    return layout.staging(ballot.attempt()) + "/" + file;
  }

  @Override
  public void setupJob(JobContext job) {
    throw new UnsupportedOperationException("for tasks only");
  }

  @Override
  void commit(JobContext job, List<TaskCommitMessage> messages) {
    throw new UnsupportedOperationException("for tasks only");
  }

  @Override
  public void abortJob(JobContext job) {
    throw new UnsupportedOperationException("for tasks only");
  }
}
