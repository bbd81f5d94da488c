package gavel.spark.hosts;

import gavel.spark.harness.Await;
import java.io.File;
import java.io.Serializable;
import java.util.Set;
import org.apache.spark.SparkEnv;

/** Holds tasks until a test lets them go. It is a directory, since they are in other processes. */
record Gate(File directory) implements Serializable {
  static String here() {
    return SparkEnv.get().blockManager().blockManagerId().host();
  }

  void pass() throws Exception {
    passFor(here());
  }

  void passFor(String host) throws Exception {
    new File(directory, host).createNewFile();
    Await.until("the gate to open", this::isOpen);
  }

  boolean isOpen() {
    return new File(directory, "open").exists();
  }

  void awaitTasksOn(String... hosts) throws Exception {
    Await.until("tasks at the gate", () -> Set.of(directory.list()).containsAll(Set.of(hosts)));
  }

  /** Waits for one task, and gives its host. */
  String awaitTask() throws Exception {
    Await.until("a task at the gate", () -> directory.list().length > 0);
    return directory.list()[0];
  }

  void open() throws Exception {
    new File(directory, "open").createNewFile();
  }
}
