package gavel.spark.publish;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.client.Client;
import gavel.spark.client.Lease;
import gavel.spark.client.RefusedException;
import gavel.spark.harness.Await;
import gavel.spark.publish.ScriptJob.Won;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;

/** One replay of a script, with a gate for each of its starts. */
final class Schedule implements AutoCloseable {
  private record Running(Gate gate, FutureTask<Void> end) {}

  private final Client client;
  private final Site site;
  private final List<Gate> gates;
  private final Map<String, ScriptJob> jobs = new LinkedHashMap<>();
  private final Map<String, Running> started = new HashMap<>();
  private final List<String> story = new ArrayList<>();
  /** The output after the last command. */
  private Map<String, String> files = Map.of();
  private Map<String, String> noted;
  private int holds;

  Schedule(Client client, Site site, List<Gate> gates) {
    this.client = client;
    this.site = site;
    this.gates = gates;
  }

  /** Plays a whole script, and tells whether any driver was held. */
  boolean play(Script script) {
    playPart(script);
    try {
      site.checkClean();
    } catch (IOException | AssertionError e) {
      throw failure(script, e);
    }
    return holds > 0;
  }

  boolean hasHeldAll() {
    return holds == started.size();
  }

  void playPart(Script script) {
    try {
      for (List<String> words : script.commands()) {
        story.add(String.join(" ", words));
        obey(words.get(0), words.subList(1, words.size()));
      }
    } catch (Exception | AssertionError e) {
      throw failure(script, e);
    }
  }

  private AssertionError failure(Script script, Throwable cause) {
    return new AssertionError(script.name() + " in " + site.output + ": " + cause + "\n" + String.join("\n", story), cause);
  }

  /** Lets the threads of killed drivers end. */
  @Override
  public void close() {
    for (Gate gate : gates) {
      gate.kill();
      gate.open();
    }
    jobs.values().forEach(Schedule::release);
  }

  private void obey(String command, List<String> words) throws Exception {
    switch (command) {
      case "needs" -> assertTrue(Set.of("append", "overwrite-dirs").containsAll(words), "an unknown feature");
      case "job" -> define(words.get(0), words.get(1), words.subList(2, words.size()));
      case "run" -> {
        start(jobs.get(words.get(0)), Gate.never()).end().get(Await.LIMIT.toSeconds(), TimeUnit.SECONDS);
        reuseNames(jobs.get(words.get(0)));
      }
      case "try" -> awaitEnd(start(jobs.get(words.get(0)), Gate.never()));
      case "start" -> hold(words.get(0), jobs.get(words.get(1)));
      case "kill" -> started.get(words.get(0)).gate().kill();
      case "wake" -> {
        started.get(words.get(0)).gate().open();
        awaitEnd(started.get(words.get(0)));
      }
      case "lose" -> site.lose(jobs.get(words.get(0)), words.get(1));
      case "expect" -> assertTrue(words.stream().anyMatch(this::isOutcome), "the output is " + files);
      case "note" -> noted = files;
      case "unchanged" -> assertEquals(noted, files);
      default -> throw new AssertionError("an unknown command");
    }
    if (Set.of("run", "try", "start", "wake").contains(command)) {
      files = site.files();
      checkWhole();
    }
  }

  private void define(String name, String mode, List<String> words) {
    assertTrue(Set.of("overwrite", "append", "overwrite-dirs", "repeat").contains(mode), "an unknown kind of job");
    ScriptJob other = mode.equals("repeat") ? jobs.get(words.get(0)) : null;
    jobs.put(name, other == null ? new ScriptJob(name, mode, words, null) : new ScriptJob(name, "overwrite", other.files, other));
  }

  /** Starts a driver. The last one is not told that its lease was released, so it sees a takeover. */
  private Running start(ScriptJob job, Gate gate) throws InterruptedException {
    release(job);
    job.lease = Lease.acquire(client, job.id, Duration.ofHours(1), Duration.ZERO, Client.object());
    ScriptDriver driver = new ScriptDriver(job, gate, site);
    FutureTask<Void> end = new FutureTask<>(() -> {
      try {
        driver.run();
        return null;
      } finally {
        gate.end();
      }
    });
    Thread thread = new Thread(end, "driver-" + job.name);
    thread.setDaemon(true);
    thread.start();
    return new Running(gate, end);
  }

  private static void release(ScriptJob job) {
    if (job.lease != null) {
      job.lease.close();
    }
  }

  private void hold(String name, ScriptJob job) throws Exception {
    Running driver = start(job, gates.get(started.size()));
    started.put(name, driver);
    String step = driver.gate().awaitHold();
    if (step == null) {
      awaitEnd(driver);
    } else {
      holds++;
      story.add("  # held at step " + (driver.gate().steps() - 1) + ", " + step);
    }
  }

  /** The driver may fail, but only with an error that the jar throws on purpose. */
  private void awaitEnd(Running driver) throws Exception {
    try {
      driver.end().get(Await.LIMIT.toSeconds(), TimeUnit.SECONDS);
    } catch (ExecutionException e) {
      Throwable failure = e.getCause();
      story.add("  # " + failure);
      if (!(failure instanceof IOException || failure instanceof RefusedException || failure instanceof IllegalStateException)) {
        throw e;
      }
    }
  }

  /**
   * Renames a job's files so that names are reused. Spark never uses a name twice, so its files need no tombstone and would not
   * reveal a late removal. A job that repeats another gets that job's names, and the first job gets the script's names, as an RDD
   * save might leave them. A top-level file that nothing repeats keeps its tag, so that one publish removes both kinds.
   */
  private void reuseNames(ScriptJob job) throws IOException {
    boolean isOldOutput = started.isEmpty() && job == jobs.values().iterator().next();
    boolean isRepeated = jobs.values().stream().anyMatch(other -> other.repeats == job);
    for (String file : job.files) {
      Won won = job.winners.get(file);
      String name = job.repeats != null ? job.repeats.winners.get(file).name()
          : isOldOutput && (isRepeated || file.contains("/")) ? file : won.name();
      if (!name.equals(won.name())) {
        site.rename(won.name(), name);
        job.winners.put(file, new Won(name, won.content()));
      }
    }
  }

  private boolean isOutcome(String outcome) {
    if (outcome.equals("unmarked")) {
      return !files.containsKey(Layout.SUCCESS);
    }
    List<ScriptJob> named = List.of(outcome.split("\\+")).stream().map(jobs::get).toList();
    Map<String, String> expected = new HashMap<>();
    named.forEach(job -> expected.putAll(job.output()));
    expected.put(Layout.SUCCESS, files.get(Layout.SUCCESS));
    return named.stream().allMatch(this::isWhole) && files.equals(expected);
  }

  private boolean isWhole(ScriptJob job) {
    return job.winners.size() == job.files.size() && files.entrySet().containsAll(job.output().entrySet());
  }

  private void checkWhole() {
    if (isOutcome("unmarked")) {
      return;
    }
    List<ScriptJob> whole = jobs.values().stream().filter(this::isWhole).toList();
    Set<String> known = new HashSet<>(Set.of(Layout.SUCCESS));
    whole.forEach(job -> known.addAll(job.output().keySet()));
    // A job and one that repeats it count as one.
    long overwrites = whole.stream().filter(job -> job.mode.equals("overwrite") && !job.files.isEmpty())
        .map(ScriptJob::output).distinct().count();
    assertTrue(!whole.isEmpty() && known.equals(files.keySet()) && overwrites <= 1, "_SUCCESS is over " + files);
  }
}
