package gavel.spark.write;

import gavel.spark.harness.Await;
import java.io.IOException;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.util.Progressable;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.core.LogEvent;
import org.apache.logging.log4j.core.LoggerContext;
import org.apache.logging.log4j.core.appender.AbstractAppender;
import org.apache.logging.log4j.core.config.LoggerConfig;
import org.apache.logging.log4j.core.config.Property;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.MetadataFetchFailedException;
import org.apache.spark.util.TaskCompletionListener;

/**
 * Stops a write at a chosen point, with no hook in the product or in the plan: tasks as they create a file, and the
 * driver as it logs a step. A map stage is stopped by a call of {@link #pass} in its query.
 * It talks to the test through files in a directory.
 */
public record Gate(String directory, Action action, int partition, String step) {
  static final String PROPERTY = "test.gate";
  /** By output path, since Spark may publish in a thread of its own. */
  static final Map<String, Gate> ON_DRIVER = new ConcurrentHashMap<>();

  enum Action {
    WATCH,
    /** Holds that partition's task and those after it, or else the driver at its step. */
    HOLD,
    FAIL,
    /** Holds a map stage, and fails the write's own stage from its third partition on. */
    HOLD_THEN_FAIL_WRITE,
    /** Holds only that partition's first attempt. */
    HOLD_FIRST_ATTEMPT,
    FAIL_ONCE_AFTER_COMMIT,
    FETCH_FAILURE_AFTER_COMMIT,
    /** As if the executor had died. Only in a local application. */
    FORGET_MAP_OUTPUTS
  }

  java.nio.file.Path file(String name) {
    return java.nio.file.Path.of(directory, name);
  }

  /** A filter that passes every row, and that stops tasks if the gate's step has that name. */
  static String filter(String stage) {
    return "java_method('" + Gate.class.getName() + "', 'pass', '" + stage + "') = ''";
  }

  public static String pass(String stage) throws IOException {
    reach(stage);
    return "";
  }

  private static void onCreate() throws IOException {
    reach(null);
  }

  private static void reach(String stage) throws IOException {
    TaskContext task = TaskContext.get();
    if (task == null || task.getLocalProperty(PROPERTY) == null) {
      return;
    }
    Gate gate = Driver.JSON.readValue(task.getLocalProperty(PROPERTY), Gate.class);
    boolean first = gate.file((stage == null ? "computed" : stage) + "-" + task.partitionId()).toFile().createNewFile();
    if (stage != null) {
      gate.file("task-" + task.taskAttemptId()).toFile().createNewFile();
    }
    if (gate.action == Action.HOLD_THEN_FAIL_WRITE && stage == null && task.partitionId() >= 2) {
      throw new IllegalStateException("stopped by the gate");
    }
    if (!Objects.equals(stage, gate.step)) {
      return;
    }
    if (Set.of(Action.HOLD, Action.FAIL, Action.HOLD_THEN_FAIL_WRITE).contains(gate.action)) {
      if (task.partitionId() >= gate.partition) {
        gate.stop();
      }
    } else if (first && task.partitionId() == gate.partition) {
      if (gate.action == Action.HOLD_FIRST_ATTEMPT) {
        gate.stop();
      } else if (gate.action == Action.FORGET_MAP_OUTPUTS) {
        ((MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker()).removeOutputsOnExecutor("driver");
      } else {
        task.addTaskCompletionListener((TaskCompletionListener) done -> {
          if (gate.action == Action.FETCH_FAILURE_AFTER_COMMIT) {
            // Constructing this exception is what reports the fetch failure to the executor.
            throw new IllegalStateException(new MetadataFetchFailedException(0, gate.partition, "the gate"));
          }
          throw new IllegalStateException("stopped by the gate");
        });
      }
    }
  }

  private void stop() {
    try {
      file("reached").toFile().createNewFile();
      if (action != Action.FAIL) {
        Await.until("the gate to open", () -> Files.exists(file("open")));
        return;
      }
    } catch (Exception e) {
      throw new IllegalStateException(e);
    }
    throw new IllegalStateException("stopped by the gate");
  }

  static void watchDriverLog() {
    AbstractAppender appender = new AbstractAppender("gate", null, null, false, Property.EMPTY_ARRAY) {
      @Override
      public void append(LogEvent event) {
        String message = event.getMessage().getFormattedMessage();
        ON_DRIVER.forEach((path, gate) -> {
          if (message.startsWith(gate.step) && message.contains(path) && !Files.exists(gate.file("reached"))) {
            gate.stop();
          }
        });
      }
    };
    appender.start();
    LoggerContext context = LoggerContext.getContext(false);
    for (String name : List.of("gavel.spark.write", "gavel.spark.publish")) {
      LoggerConfig logger = new LoggerConfig(name, Level.DEBUG, true);
      logger.addAppender(appender, Level.DEBUG, null);
      context.getConfiguration().addLogger(name, logger);
    }
    context.updateLoggers();
  }

  public static final class Local extends LocalFileSystem {
    public Local() {
      // Without Hadoop's native library, each of these would start a process.
      super(new RawLocalFileSystem() {
        @Override
        public void setPermission(Path path, FsPermission permission) {}
      });
    }

    @Override
    public FSDataOutputStream create(Path path, FsPermission permission, boolean overwrite, int buffer, short copies,
        long block, Progressable progress) throws IOException {
      onCreate();
      return super.create(path, permission, overwrite, buffer, copies, block, progress);
    }
  }

  public static final class S3A extends S3AFileSystem {
    @Override
    public FSDataOutputStream create(Path path, FsPermission permission, boolean overwrite, int buffer, short copies,
        long block, Progressable progress) throws IOException {
      onCreate();
      return super.create(path, permission, overwrite, buffer, copies, block, progress);
    }
  }

  public static final class Hdfs extends DistributedFileSystem {
    @Override
    public FSDataOutputStream create(Path path, FsPermission permission, boolean overwrite, int buffer, short copies,
        long block, Progressable progress) throws IOException {
      onCreate();
      return super.create(path, permission, overwrite, buffer, copies, block, progress);
    }
  }
}
