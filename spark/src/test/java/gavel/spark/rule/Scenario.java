package gavel.spark.rule;

import gavel.spark.rule.Change.Kind;
import gavel.spark.rule.Machine.Failed;
import gavel.spark.rule.Machine.Kill;
import gavel.spark.rule.Machine.Stopped;
import gavel.spark.rule.Step.Delete;
import gavel.spark.rule.Step.Empty;
import gavel.spark.rule.Step.Move;
import gavel.spark.rule.Step.Save;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;

/**
 * A random application, the points at which its attempts are killed, and what changes before the second.
 *
 * @param guarded how many of the first steps have marker files, by which the application leaves them out once they are done
 */
public record Scenario(long seed, List<Step> steps, int guarded, List<Death> deaths, Change change) {
  /** With {@link Kill#NEVER}, the driver dies after the step and before it writes the step's marker file. */
  record Death(int step, Kill kill) {}

  public enum End {
    RIGHT,
    STOPPED,
    FAILED,
    /** Right, except that a temporary copy is missing, which was deleted and could not be made again. Gavel has warned of it. */
    LACKS_A_COPY,
    WRONG
  }

  public record Outcome(End end, String detail) {}

  public static Scenario generate(long seed) throws Exception {
    Random random = new Random(seed * 0x9E3779B97F4A7C15L);
    while (true) {
      List<Step> steps = Generator.steps(random);
      List<Death> deaths = new ArrayList<>();
      do {
        int step = random.nextInt(3) == 0 ? steps.size() - 1 : random.nextInt(steps.size());
        deaths.add(new Death(step, Kill.values()[random.nextInt(Kill.values().length)]));
      } while (random.nextInt(4) == 0);
      // Only an application of saves may have markers on just some steps. Repeating a delete while leaving out the write before
      // it would lose rows, with no write for Gavel to judge.
      boolean onlySaves = steps.stream().allMatch(Save.class::isInstance);
      int guarded = random.nextInt(4) > 0 ? 0 : onlySaves && random.nextBoolean() ? random.nextInt(steps.size()) : steps.size();
      Scenario scenario = new Scenario(seed, steps, guarded, deaths, Change.random(random, steps.size()));
      try {
        return scenario.hasOneRightResult() ? scenario : new Scenario(seed, steps, guarded, deaths, scenario.change.none());
      } catch (Failed evenUndisturbed) {
        continue;
      }
    }
  }

  /** An application that leaves steps out by itself cannot take in a change to them, with Gavel or without. */
  private boolean hasOneRightResult() throws Exception {
    int marked = Math.min(guarded, deaths.get(0).step());
    Scenario prefix = new Scenario(seed, steps, guarded, deaths, change.none());
    prefix.undisturbed(steps.size());
    undisturbed(steps.size());
    ModelMachine before = prefix.undisturbed(marked);
    change.applyTo(before, steps);
    ModelMachine after = undisturbed(marked);
    return before.computedRows.equals(after.computedRows) && before.rows().equals(after.rows())
        && (guarded == 0 || change.kind() != Kind.OUTPUT_IS_DELETED);
  }

  /** Whether nothing in it can make both skipping and running wrong. Then Gavel may not stop. */
  boolean isPlain() {
    if (guarded > 0 || !steps.stream().allMatch(step -> step instanceof Save save && save.driverRows().isEmpty())) {
      return false;
    }
    // A file that arrives is taken in by making writes again. That is impossible if a later write has changed a write's input.
    Set<String> read = new HashSet<>();
    boolean repeatable = steps.stream().map(Save.class::cast).allMatch(save -> {
      save.sources().forEach(source -> read.add(source.place()));
      return !read.contains(save.place());
    });
    return change.kind() == Kind.NOTHING || (change.kind() == Kind.FILE_ARRIVES && repeatable);
  }

  /** How it ends on the model. */
  public End predicted() throws Exception {
    return play(new ModelMachine(Decision::decide), Map.of()).end();
  }

  /** Every attempt but the first has the settings. */
  public Outcome play(Machine machine, Map<String, String> settings) throws Exception {
    Set<Integer> markers = new HashSet<>();
    fill(machine);
    try {
      for (int attempt = 0; attempt <= deaths.size(); attempt++) {
        if (attempt == 1) {
          change.applyTo(machine, steps);
        }
        machine.submit(attempt == 0 ? Map.of() : settings);
        run(machine, attempt == 0 ? steps : change.applyTo(steps), markers, attempt < deaths.size() ? deaths.get(attempt) : null);
      }
    } catch (Stopped stop) {
      return new Outcome(End.STOPPED, stop.getMessage());
    } catch (Failed failure) {
      return new Outcome(End.FAILED, failure.getMessage());
    }
    machine.stop();
    Map<String, List<String>> expected = undisturbed(steps.size()).rows();
    Map<String, List<String>> found = machine.rows();
    Set<String> wrong = new TreeSet<>(expected.keySet());
    wrong.addAll(found.keySet());
    wrong.removeIf(place -> Objects.equals(expected.get(place), found.get(place)));
    boolean onlyCopies = true;
    for (String place : wrong) {
      onlyCopies &= !found.containsKey(place) && machine.stoodIn(place);
    }
    return new Outcome(wrong.isEmpty() ? End.RIGHT : onlyCopies ? End.LACKS_A_COPY : End.WRONG, wrong.stream()
        .map(place -> place + " has " + found.get(place) + ", not " + expected.get(place)).collect(Collectors.joining("\n")));
  }

  /** Applies the change first, and then runs the first {@code count} steps once. */
  private ModelMachine undisturbed(int count) throws Exception {
    ModelMachine machine = new ModelMachine(ModelMachine.STOCK);
    fill(machine);
    change.applyTo(machine, steps);
    machine.submit(Map.of());
    run(machine, change.applyTo(steps).subList(0, count), new HashSet<>(), null);
    return machine;
  }

  private static void fill(Machine machine) throws Exception {
    for (List<String> places : List.of(Generator.LANDING, Generator.OLD_OUTPUTS)) {
      for (String place : places) {
        for (int partition = 0; partition < 3; partition++) {
          // Some have rows for only two partitions, so that a dynamic overwrite leaves the third.
          int of = Step.isPartitioned(place) ? partition : partition % 2;
          machine.put(place, Change.file(place, "first", partition), List.of(place + "_" + partition + ":" + of));
        }
      }
    }
  }

  private void run(Machine machine, List<Step> code, Set<Integer> markers, Death death) throws Exception {
    for (int i = 0; i < code.size(); i++) {
      boolean dies = death != null && death.step() == i;
      if (!markers.contains(i)) {
        perform(machine, code.get(i), dies ? death.kill() : Kill.NEVER);
      }
      if (dies) {
        return;
      }
      if (i < guarded) {
        markers.add(i);
      }
    }
  }

  private static void perform(Machine machine, Step step, Kill kill) throws Exception {
    if (step instanceof Save save) {
      machine.save(save, kill);
    } else if (step instanceof Delete delete) {
      machine.delete(delete.place());
    } else if (step instanceof Empty empty) {
      machine.empty(empty.place());
    } else if (step instanceof Move move) {
      machine.move(move.from(), move.to());
    }
  }

  @Override
  public String toString() {
    return "seed " + seed + ", " + guarded + " guarded, " + deaths + ", " + change + "\n"
        + steps.stream().map(step -> "  " + step + "\n").collect(Collectors.joining());
  }
}
