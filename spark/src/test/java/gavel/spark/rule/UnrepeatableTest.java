package gavel.spark.rule;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.rule.Machine.Kill;
import gavel.spark.rule.Machine.Stopped;
import gavel.spark.rule.Step.Save;
import gavel.spark.rule.Step.Source;
import gavel.spark.rule.Target.Mode;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** In {@code out = in; table += out + table}, the first write cannot be made again, since the second would have to be. */
class UnrepeatableTest {
  enum Cause { SETTING, NEW_FILE }

  private static final Save UPDATE =
      new Save("table", Mode.APPEND, List.of(new Source("out", null), new Source("table", null)), List.of(), "");

  private final ModelMachine machine = new ModelMachine(Decision::decide);
  private final Map<String, String> settings = new HashMap<>();
  private Save load;
  private Map<String, List<String>> finished;

  private void finishAndChange(Mode mode, Cause cause) throws Exception {
    load = new Save("out", mode, List.of(new Source("in", null)), List.of(), "");
    machine.put("in", "file", List.of("new:0"));
    machine.put("table", "file", List.of("old:0"));
    runBoth("fail");
    if (cause == Cause.SETTING) {
      settings.put(ModelMachine.TIME_ZONE, "Asia/Tokyo");
    } else {
      machine.put("in", "late", List.of("late:0"));
    }
    finished = machine.rows();
  }

  private void runLoad(String choice) throws Exception {
    settings.put(Choices.CHANGED_WRITE, choice);
    machine.submit(settings);
    machine.save(load, Kill.NEVER);
  }

  private void runBoth(String choice) throws Exception {
    runLoad(choice);
    machine.save(UPDATE, Kill.NEVER);
  }

  @ParameterizedTest
  @CsvSource({"APPEND, SETTING", "APPEND, NEW_FILE", "OVERWRITE, SETTING", "OVERWRITE, NEW_FILE", "ERROR_IF_EXISTS, SETTING"})
  void noChoiceThatTheStopOffersDoublesRows(Mode mode, Cause cause) throws Exception {
    finishAndChange(mode, cause);
    String stop = assertThrows(Stopped.class, () -> runBoth("fail")).getMessage();
    List<String> offered = Stream.of("skip", "run", "replace").filter(choice -> stop.contains("=" + choice)).toList();
    assertFalse(offered.isEmpty(), stop);
    for (String choice : offered) {
      runBoth(choice);
      assertEquals(finished, machine.rows(), choice);
    }
  }

  /** Other stops name {@code run}, so it may be set for the whole application. */
  @ParameterizedTest
  @EnumSource
  void runDoesNotAddAnAppendToItself(Cause cause) throws Exception {
    finishAndChange(Mode.APPEND, cause);
    String stop = assertThrows(Stopped.class, () -> runLoad("run"), () -> machine.rows().toString()).getMessage();
    assertTrue(stop.contains(Choices.CHANGED_WRITE + "=skip"), stop);
    assertEquals(finished, machine.rows());
  }

  @ParameterizedTest
  @EnumSource
  void undoingTheChangeGetsPast(Cause cause) throws Exception {
    finishAndChange(Mode.APPEND, cause);
    assertThrows(Stopped.class, () -> runBoth("fail"));
    settings.clear();
    machine.deleteFile("in", "late");
    runBoth("fail");
    assertEquals(finished.get("out"), machine.rows().get("out"));
    assertEquals(finished.get("table"), machine.rows().get("table"));
  }

  @Test
  void replaceStillMakesItAgain() throws Exception {
    finishAndChange(Mode.APPEND, Cause.NEW_FILE);
    runLoad("replace");
    assertEquals(List.of("late:0", "new:0"), machine.rows().get("out"));
  }

  @Test
  void aStopAtDeletedOutputNamesTheSettingThatBringsItBack() throws Exception {
    finishAndChange(Mode.APPEND, Cause.SETTING);
    machine.delete("out");
    String stop = assertThrows(Stopped.class, () -> runLoad("fail")).getMessage();
    assertTrue(stop.contains(Choices.MISSING_OUTPUT + "=run") && !stop.contains(Choices.CHANGED_WRITE), stop);
    settings.put(Choices.MISSING_OUTPUT, "run");
    runLoad("fail");
    assertEquals(finished, machine.rows());
  }

  @Test
  void runMakesADeletedAppendAgainOnlyOnce() throws Exception {
    finishAndChange(Mode.APPEND, Cause.SETTING);
    machine.delete("out");
    runLoad("run");
    runLoad("run");
    assertEquals(finished, machine.rows());
  }
}
