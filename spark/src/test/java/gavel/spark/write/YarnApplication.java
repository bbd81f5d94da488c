package gavel.spark.write;

import gavel.spark.harness.Await;
import gavel.spark.write.Gate.Action;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.FutureTask;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.spark.sql.SparkSession;

/**
 * One attempt of the application that {@link YarnIT} submits. Every attempt makes the same three appends, and has its
 * own gates and notes under {@code root}. It is public because the application master calls it by reflection.
 */
public record YarnApplication(Path root, int attempt) {
  static final int ROWS = 800;

  /** The appends, in order, each named for how far it gets unless the test opens its gate. */
  enum Append {
    FINISHED(Action.WATCH, Integer.MAX_VALUE, null),
    HALF_PUBLISHED(Action.HOLD, Integer.MAX_VALUE, "Moving part-00004"),
    HALF_WRITTEN(Action.HOLD, 4, null);

    private final Action action;
    private final int partition;
    private final String step;

    Append(Action action, int partition, String step) {
      this.action = action;
      this.partition = partition;
      this.step = step;
    }
  }

  public static void main(String[] args) throws Exception {
    ApplicationAttemptId id = ContainerId.fromString(System.getenv("CONTAINER_ID")).getApplicationAttemptId();
    YarnApplication application = new YarnApplication(Path.of(args[0]), id.getAttemptId());
    Files.createDirectories(application.directory());
    Files.writeString(application.pidFile(), String.valueOf(ProcessHandle.current().pid()));
    Files.writeString(application.applicationIdFile(), id.getApplicationId().toString());
    application.run();
  }

  private void run() throws Exception {
    Gate publishing = gate(Append.HALF_PUBLISHED);
    Gate.ON_DRIVER.put(output(Append.HALF_PUBLISHED).toString(), publishing);
    Gate.watchDriverLog();
    SparkSession spark = SparkSession.builder().getOrCreate();
    Files.writeString(jobFile(), spark.conf().get("spark.gavel.job"));

    write(spark, Append.FINISHED);
    FutureTask<Void> background = new FutureTask<>(() -> {
      write(spark, Append.HALF_PUBLISHED);
      return null;
    });
    new Thread(background).start();
    Await.until("half a publish", () -> background.isDone() || Files.exists(publishing.file("reached")));
    write(spark, Append.HALF_WRITTEN);
    background.get();
    spark.stop();
  }

  private void write(SparkSession spark, Append append) throws IOException {
    spark.sparkContext().setLocalProperty(Gate.PROPERTY, Driver.JSON.writeValueAsString(gate(append)));
    spark.range(0, ROWS, 1, 8).write().mode("append").csv(output(append).toString());
  }

  Path output(Append append) {
    return root.resolve("output").resolve(append.name());
  }

  Gate gate(Append append) throws IOException {
    Path files = Files.createDirectories(directory().resolve(append.name()));
    return new Gate(files.toString(), append.action, append.partition, append.step);
  }

  Path pidFile() {
    return directory().resolve("pid");
  }

  Path applicationIdFile() {
    return directory().resolve("application");
  }

  /** The job's name as the session has it. This is the first thing that the application writes once it has a session. */
  Path jobFile() {
    return directory().resolve("job");
  }

  private Path directory() {
    return root.resolve("attempt-" + attempt);
  }
}
