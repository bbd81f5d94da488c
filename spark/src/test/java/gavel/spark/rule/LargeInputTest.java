package gavel.spark.rule;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.rule.Machine.Kill;
import gavel.spark.rule.Machine.Stopped;
import gavel.spark.rule.Step.Save;
import gavel.spark.rule.Step.Source;
import gavel.spark.rule.Target.Mode;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Inputs with too many files to record one by one. */
class LargeInputTest {
  private static final int FILES = 10 * Inputs.MAX_GROUPS;

  private final ModelMachine machine = new ModelMachine(Decision::decide);

  private static Save save(String place, Mode mode, String... sources) {
    return new Save(place, mode, List.of(sources).stream().map(source -> new Source(source, null)).toList(), List.of(), "");
  }

  @BeforeEach
  void fill() {
    IntStream.range(0, FILES).forEach(n -> machine.put("in", "day=" + n % 5 + "/" + n, List.of(n + ":0")));
    machine.put("delta", "one", List.of("delta:0"));
  }

  private void run(Save... saves) throws Exception {
    machine.submit(Map.of());
    for (Save save : saves) {
      machine.save(save, Kill.NEVER);
    }
  }

  @Test
  void aFileThatArrivesIsTakenIn() throws Exception {
    run(save("out", Mode.APPEND, "in"));
    machine.put("in", "day=1/late", List.of("late:0"));
    run(save("out", Mode.APPEND, "in"));
    assertEquals(machine.rows().get("in"), machine.rows().get("out"));
  }

  @Test
  void soIsOneThatWasWrittenElsewhereBefore() throws Exception {
    machine.put("upload", "day=1/late", List.of("late:0"));
    machine.put("in", "day=1/newer", List.of("newer:0"));
    run(save("out", Mode.APPEND, "in"));
    machine.move("upload", "in");
    run(save("out", Mode.APPEND, "in"));
    assertEquals(FILES + 2, machine.rows().get("out").size());
  }

  @Test
  void aCorrectionIsTakenInByAnOverwrite() throws Exception {
    run(save("out", Mode.OVERWRITE, "in"));
    machine.put("in", "day=1/1", List.of("corrected:0"));
    run(save("out", Mode.OVERWRITE, "in"));
    assertEquals(machine.rows().get("in"), machine.rows().get("out"));
  }

  @Test
  void aFileThatIsGoneStopsItEvenIfAnotherHasCome() throws Exception {
    run(save("out", Mode.OVERWRITE, "in"));
    machine.deleteFile("in", "day=1/1");
    machine.put("in", "day=1/late", List.of("late:0"));
    String stop = assertThrows(Stopped.class, () -> run(save("out", Mode.OVERWRITE, "in"))).getMessage();
    assertTrue(stop.contains("files under /in/day=1"), stop);
  }

  @Test
  void aLargeTableGetsItsDeltaOnce() throws Exception {
    for (int attempt = 0; attempt < 2; attempt++) {
      run(save("tmp", Mode.OVERWRITE, "in", "delta"), save("in", Mode.OVERWRITE, "tmp"));
      machine.delete("tmp");
    }
    assertEquals(FILES + 1, machine.rows().get("in").size());
  }

  @Test
  void aSummaryIsBoundedAndCoversEveryPath() {
    for (String layout : List.of("file:/flat/%d", "file:/one/each/%d/file", "file:/%d", "hdfs://nn/" + "long".repeat(300)
        + "/%d/%<d")) {
      List<String> paths = IntStream.range(0, 10_000).mapToObj(layout::formatted).toList();
      Set<String> summary = Paths.summarize(paths, Inputs.MAX_GROUPS);
      assertTrue(summary.size() <= Inputs.MAX_GROUPS, layout);
      assertTrue(paths.stream().allMatch(path -> Paths.closest(summary, path) != null), layout);
    }
  }
}
