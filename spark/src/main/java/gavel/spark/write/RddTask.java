package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.publish.Destination;
import gavel.spark.publish.Layout;
import gavel.spark.publish.Manifest;
import gavel.spark.stage.CommitContext;
import gavel.spark.store.Store;
import java.io.IOException;
import java.io.Serializable;
import java.util.Base64;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.TaskContext;
import org.apache.spark.util.Utils;

/** A task's side of an RDD save. It travels as a property of the Spark job. */
record RddTask(CommitContext commitContext, String fingerprint, Path output, String tag) implements Serializable {
  static final String PROPERTY = "spark.gavel.internal.rddSave";

  /** Null unless the running task is part of a save that Gavel covers. */
  static RddTask current() {
    String encoded = TaskContext.get() == null ? null : TaskContext.get().getLocalProperty(PROPERTY);
    return encoded == null ? null
        : Utils.<RddTask>deserialize(Base64.getDecoder().decode(encoded), RddTask.class.getClassLoader());
  }

  String encode() {
    return Base64.getEncoder().encodeToString(Utils.serialize(this));
  }

  Path workPath() {
    return new Path(output.toUri().getScheme(), output.toUri().getAuthority(), directory());
  }

  void setUp(Configuration conf) throws IOException {
    Store.of(output, conf).makeDirectories(directory());
  }

  void commit(Configuration conf) throws IOException {
    Store store = Store.of(output, conf);
    Layout layout = Layout.of(output, tag);
    TaskDetails details = TaskDetails.ofRunningTask();
    Manifest manifest = Manifest.of(Destination.of(output, conf).stage(layout, commitContext.attempt()), details, store, layout);
    if (!store.exists(directory())) {
      throw new IOException(directory() + " has vanished");
    }
    commitContext.startStage(TaskContext.get().numPartitions(), fingerprint);
    // Fail if the winner is from another attempt of Spark's stage. It may have read another version of a shuffle, and Spark would
    // take this task's success for the winner's.
    Manifest winner = Manifest.read(commitContext.commit(manifest, JsonNode.class).manifest());
    if (TaskDetails.of(winner).sparkStageAttempt() != details.sparkStageAttempt()) {
      throw new IOException("A task of another attempt at this stage has committed this part of " + output);
    }
  }

  private String directory() {
    return Layout.of(output, tag).staging(commitContext.attempt().name());
  }
}
