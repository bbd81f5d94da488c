package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.publish.Destination;
import gavel.spark.publish.Layout;
import gavel.spark.publish.Manifest;
import gavel.spark.publish.StagedFile;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Stage;
import gavel.spark.store.ForklessFileSystem;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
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
  private CommitContext commitContext;
  private transient Destination destination;
  private transient String attemptDirectory;
  private transient List<String> files;
  private transient boolean mayWin;

  TaskProtocol(Path output, Layout layout) {
    this.output = output;
    this.layout = layout;
  }

  /** Sets the context for the Spark jobs that are submitted from now on. Each task gets its own copy of this protocol. */
  void use(CommitContext next) {
    commitContext = next;
  }

  @Override
  public void setupTask(TaskAttemptContext context) {
    files = new ArrayList<>();
    mayWin = false;
    try {
      if ("file".equals(output.toUri().getScheme())) {
        ForklessFileSystem.use(context.getConfiguration());
      }
      destination = Destination.of(output, context.getConfiguration());
      attemptDirectory = destination.attemptDirectory(layout, commitContext.attempt());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public String newTaskTempFile(TaskAttemptContext context, Option<String> directory, FileNameSpec spec) {
    String file = (directory.isDefined() ? directory.get() + "/" : "")
        + spec.prefix() + layout.fileName(TaskContext.getPartitionId(), commitContext.attempt()) + spec.suffix();
    files.add(file);
    return new Path(output.toUri().getScheme(), output.toUri().getAuthority(), attemptDirectory + "/" + file).toString();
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
      List<StagedFile> staged = destination.stage(layout, commitContext.attempt());
      if (!staged.stream().map(StagedFile::name).collect(Collectors.toSet()).containsAll(files)) {
        throw new IOException("A file in " + attemptDirectory + " has vanished");
      }
      TaskDetails details = TaskDetails.ofRunningTask();
      Manifest manifest = Manifest.of(staged, details, destination.store(), layout);
      mayWin = true;
      try {
        commitContext.commit(manifest, JsonNode.class);
      } catch (IOException denied) {
        // If the stage is over, its sweep may already have run, so abortTask must remove this attempt's files.
        mayWin = !Stage.isOver(commitContext.client(), commitContext.job(), commitContext.stage());
        throw denied;
      }
      return new TaskCommitMessage(details.sparkStageAttempt());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public void abortTask(TaskAttemptContext context) {
    // Once Commit is sent, the files must stay, since a late copy of the request may still win.
    if (!mayWin) {
      // A task that is killed has been interrupted, and S3A would then refuse every request.
      boolean interrupted = Thread.interrupted();
      try {
        destination.discard(layout, commitContext.attempt(), files);
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      } finally {
        if (interrupted) {
          Thread.currentThread().interrupt();
        }
      }
    }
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
