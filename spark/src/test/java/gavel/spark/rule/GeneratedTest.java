package gavel.spark.rule;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.rule.ModelMachine.Decider;
import gavel.spark.rule.Scenario.End;
import gavel.spark.rule.Scenario.Outcome;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** Random applications, killed and resubmitted on a model. {@code -Dscenarios=1000000} plays more of them. */
class GeneratedTest {
  private static final int SCENARIOS = Integer.getInteger("scenarios", 5_000);
  private static final Pattern SETTING = Pattern.compile("[Ss]et (spark\\.gavel\\.\\w+)(=.*)");

  @Test
  void aResubmissionEndsAsAnUndisturbedRunOrStops() throws Exception {
    Map<End, Integer> ends = new EnumMap<>(End.class);
    for (long seed = 0; seed < SCENARIOS; seed++) {
      Scenario scenario = Scenario.generate(seed);
      Outcome outcome = scenario.play(new ModelMachine(Decision::decide), Map.of());
      assertNotEquals(End.WRONG, outcome.end(), () -> scenario + outcome.detail());
      if (scenario.isPlain()) {
        assertEquals(End.RIGHT, outcome.end(), () -> scenario + outcome.detail());
      }
      if (outcome.end() == End.STOPPED) {
        assertEachSettingGetsPast(scenario, outcome.detail());
      }
      ends.merge(outcome.end(), 1, Integer::sum);
    }
    System.out.println(ends);
    assertTrue(ends.get(End.RIGHT) > SCENARIOS * 2 / 3, "stopping is always safe, and no use: " + ends);
  }

  private static void assertEachSettingGetsPast(Scenario scenario, String stop) throws Exception {
    Matcher setting = SETTING.matcher(stop);
    assertTrue(setting.find() && stop.contains("write-"), stop);
    List<String> values = List.of("skip", "run", "replace").stream().filter(one -> setting.group(2).contains("=" + one))
        .toList();
    assertFalse(values.isEmpty(), stop);
    for (String value : values) {
      Outcome outcome = scenario.play(new ModelMachine(Decision::decide), Map.of(setting.group(1), value));
      assertNotEquals(stop, outcome.detail(), () -> scenario + setting.group(1) + "=" + value);
    }
  }

  @Test
  void findsTheFaultsOfRunningEveryWriteAgain() throws Exception {
    assertTrue(wrong(ModelMachine.STOCK) > 0);
  }

  @Test
  void findsTheFaultsOfSkippingAWriteWhoseFilesAreThere() throws Exception {
    assertTrue(wrong((write, computed, history, listing, choices) ->
        Decision.candidates("", write.place(), write.target(), history, choices).stream()
            .filter(earlier -> earlier.evidence().query().equals(write.query()) && earlier.evidence().inputs().hasRootsOf(write))
            .filter(earlier -> new Remains(earlier, write.target(), history.timeline("", false), listing).inPlace()).findFirst()
            .map(earlier -> Verdict.skip(earlier, ""))
            .orElseGet(() -> Decision.decide(write, computed, history, listing, choices))) > 0);
  }

  private static int wrong(Decider decider) throws Exception {
    int wrong = 0;
    for (long seed = 0; seed < 100; seed++) {
      wrong += Scenario.generate(seed).play(new ModelMachine(decider), Map.of()).end() == End.WRONG ? 1 : 0;
    }
    return wrong;
  }
}
