package gavel.spark.harness;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

/** A process that a test started, with its output in a file. Closing it ends it and all that it started. */
public final class Child implements AutoCloseable {
  private final Process process;
  private final Path log;
  private final Set<ProcessHandle> orphans = ConcurrentHashMap.newKeySet();
  private final Thread reaper = new Thread(this::killAll);

  public Child(Path log, Path directory, Map<String, String> environment, List<String> command) throws IOException {
    this.log = log;
    ProcessBuilder builder = new ProcessBuilder(command).directory(directory.toFile())
        .redirectErrorStream(true).redirectOutput(log.toFile());
    builder.environment().putAll(environment);
    process = builder.start();
    Runtime.getRuntime().addShutdownHook(reaper);
  }

  public String output() throws IOException {
    return new String(Files.readAllBytes(log), StandardCharsets.UTF_8);
  }

  /** Waits for a condition, and fails at once if the process exits first. */
  public void await(String what, Callable<Boolean> condition) throws Exception {
    Await.until(what + "; see " + log, () -> {
      boolean alive = process.isAlive();
      boolean met = condition.call();
      if (!met && !alive) {
        throw new AssertionError("Exited before " + what + "\n" + tail());
      }
      return met;
    });
  }

  public void awaitOutput(String text) throws Exception {
    await("\"" + text + "\"", () -> output().contains(text));
  }

  public int awaitExit() throws Exception {
    if (!process.waitFor(Await.LIMIT.toSeconds(), TimeUnit.SECONDS)) {
      throw new AssertionError("Still running\n" + tail());
    }
    return process.exitValue();
  }

  public void awaitSuccess() throws Exception {
    if (awaitExit() != 0) {
      throw new AssertionError("Exited with " + process.exitValue() + "\n" + tail());
    }
  }

  /** Sends a line to its standard input. */
  public void tell(String line) throws IOException {
    process.getOutputStream().write((line + "\n").getBytes(StandardCharsets.UTF_8));
    process.getOutputStream().flush();
  }

  /** {@code kill -9} of this process alone: its executors live on until they notice. */
  public void kill() {
    process.descendants().forEach(orphans::add);
    process.destroyForcibly().onExit().join();
  }

  /** Sends SIGTERM, and waits for the exit. */
  public void stop() throws Exception {
    process.destroy();
    awaitExit();
  }

  public void pause() throws Exception {
    signal("STOP");
  }

  public void resume() throws Exception {
    signal("CONT");
  }

  private void signal(String name) throws Exception {
    if (new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid()).start().waitFor() != 0) {
      throw new AssertionError("Could not send " + name + "\n" + tail());
    }
  }

  private String tail() throws IOException {
    String output = output();
    return log + " ends:\n" + output.substring(Math.max(0, output.length() - 6_000));
  }

  private void killAll() {
    kill();
    orphans.forEach(ProcessHandle::destroyForcibly);
  }

  @Override
  public void close() {
    killAll();
    Runtime.getRuntime().removeShutdownHook(reaper);
  }
}
