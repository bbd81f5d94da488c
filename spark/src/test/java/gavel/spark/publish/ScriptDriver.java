package gavel.spark.publish;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.client.Client;
import gavel.spark.client.Lease;
import gavel.spark.publish.ScriptJob.Won;
import gavel.spark.rule.Paths;
import gavel.spark.stage.Attempt;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Stage;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.hadoop.fs.Path;

/** Makes a job's one write as FileWrite, Ledger, Tasks and TaskProtocol do, without Spark. */
final class ScriptDriver {
  private static final int MAX_ROUNDS = 4;

  private final ScriptJob job;
  private final Lease lease;
  private final Gate gate;
  private final Site site;
  private final Destination destination;
  private int attempts;

  ScriptDriver(ScriptJob job, Gate gate, Site site) {
    this.job = job;
    this.lease = job.lease;
    this.gate = gate;
    this.site = site;
    destination = Destination.of(site.output, site.storeOf(job, gate));
  }

  void run() throws Exception {
    gate.step("at the start");
    List<Stage> stopped = new ArrayList<>();
    boolean published = false;
    for (JsonNode summary : lease.client().call("ListStages", Client.object().put("job", job.id)).path("stages")) {
      Stage stage = new Stage(lease, summary.path("stage").asText());
      String state = summary.path("state").asText();
      published |= state.equals(Stage.PUBLISHED) || (state.equals(Stage.SEALED) && recover(stage));
      if (!state.equals(Stage.OPEN)) {
        stopped.add(stage);
      }
    }
    new Turns(destination).finishLast();
    stopped.forEach(stage -> destination.sweep(layout(stage)));
    if (published) {
      return;
    }
    Stage stage = new Stage(lease, "write-" + stopped.size());
    job.tags.add(stage.tag());
    try {
      write(stage);
    } catch (IOException | RuntimeException e) {
      new Publisher(stage, destination).sweepIfStopped(e);
      throw e;
    }
  }

  private Layout layout(Stage stage) {
    return Layout.of(site.output, stage.tag());
  }

  /** False if the stage is withdrawn, so that the write needs a new one. */
  private boolean recover(Stage stage) throws IOException {
    try {
      new Publisher(stage, destination).publish(Plan.read(stage.describe().path("plan").binaryValue()), false);
      return true;
    } catch (WithdrawnException e) {
      return false;
    }
  }

  private void write(Stage stage) throws Exception {
    Layout layout = layout(stage);
    destination.probe(layout);
    stage.start(0, job.files.size(), "script", false);
    destination.open(layout);
    List<Winner<Manifest>> winners = Winners.intact(stage, destination);
    for (int round = 0; winners.size() < job.files.size(); round++) {
      if (round == MAX_ROUNDS) {
        throw new AssertionError("The tasks never stage files that are intact");
      }
      Set<Integer> done = winners.stream().map(Winner::partition).collect(Collectors.toSet());
      for (int partition = 0; partition < job.files.size(); partition++) {
        if (!done.contains(partition)) {
          runTask(stage, partition);
        }
      }
      winners = Winners.intact(stage, destination);
    }
    Plan plan = plan(layout, winners);
    new Publisher(stage, destination).checkWay(plan);
    new Publisher(stage, destination).publish(plan, true);
  }

  private void runTask(Stage stage, int partition) throws Exception {
    Layout layout = layout(stage);
    Attempt attempt = new Attempt(lease.epoch(), 0, attempts++);
    Won file = job.file(layout, partition, attempt);
    boolean mayWin = false;
    try {
      try (OutputStream out = site.fs.create(new Path(destination.attemptDirectory(layout, attempt) + "/" + file.name()))) {
        gate.step("in a task");
        out.write(file.content().getBytes(UTF_8));
      }
      gate.step("after a task");
      List<StagedFile> staged = destination.stage(layout, attempt);
      if (staged.stream().noneMatch(one -> one.name().equals(file.name()))) {
        throw new IOException(file.name() + " has vanished");
      }
      Manifest manifest = Manifest.of(staged, Map.of(), destination.store(), layout);
      gate.step("before Commit");
      mayWin = true;
      try {
        CommitContext commitContext = new CommitContext(lease.client(), job.id, stage.name(), lease.epoch(), 0);
        if (commitContext.commit(partition, attempt, manifest, JsonNode.class).attempt().equals(attempt)) {
          job.winners.put(job.files.get(partition), file);
        }
      } catch (IOException denied) {
        mayWin = !Stage.isOver(lease.client(), job.id, stage.name());
        throw denied;
      }
      gate.step("after Commit");
    } catch (IOException | RuntimeException e) {
      if (!mayWin) {
        destination.discard(layout, attempt, List.of(file.name()));
      }
      throw e;
    }
  }

  private Plan plan(Layout layout, List<Winner<Manifest>> winners) throws IOException {
    long logPosition = new Turns(destination).finishLast();
    Set<String> directories =
        job.mode.equals("overwrite") ? Set.of("") : job.files.stream().map(Paths::parent).collect(Collectors.toSet());
    boolean exclusive = !job.mode.equals("append");
    Set<String> removals = new TreeSet<>(destination.files(layout, exclusive ? directories : Set.of()));
    winners.forEach(winner -> winner.manifest().files().forEach(file -> removals.remove(file.name())));
    removals.remove(Layout.SUCCESS);
    return Plan.of(site.output, logPosition, Scope.of(directories, exclusive), List.copyOf(removals), true, new byte[] {1});
  }
}
