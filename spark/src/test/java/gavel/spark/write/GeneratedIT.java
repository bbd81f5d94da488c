package gavel.spark.write;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Spark;
import gavel.spark.rule.Scenario;
import gavel.spark.rule.Scenario.End;
import gavel.spark.rule.Scenario.Outcome;
import java.util.EnumMap;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** The model's random applications on real Spark. {@code -Dfirst=100 -Dapplications=200} plays others, and more. */
class GeneratedIT extends OneJvm {
  private static final int FIRST = Integer.getInteger("first", 0);
  private static final int APPLICATIONS = Integer.getInteger("applications", 10);

  @Test
  @Tag("sample")
  void aResubmissionEndsAsAnUndisturbedRunOrStops() throws Exception {
    Map<End, Integer> ends = new EnumMap<>(End.class);
    for (long seed = FIRST; seed < FIRST + APPLICATIONS; seed++) {
      Scenario scenario = Scenario.generate(seed);
      Outcome outcome = scenario.play(new SparkMachine(gavel, driver), Map.of());
      assertNotEquals(End.WRONG, outcome.end(), scenario + outcome.detail());
      assertEquals(scenario.predicted(), outcome.end(), scenario + outcome.detail());
      ends.merge(outcome.end(), 1, Integer::sum);
    }
    System.out.println(ends);
  }

  @Test
  @Tag("slow")
  void findsTheFaultsOfTheFirstRelease() throws Exception {
    Map<End, Integer> ends = new EnumMap<>(End.class);
    try (Driver released = new Driver(Spark.LOCAL, Release.all().get(0).properties())) {
      for (long seed = FIRST; seed < FIRST + APPLICATIONS; seed++) {
        ends.merge(Scenario.generate(seed).play(new SparkMachine(gavel, released), Map.of()).end(), 1, Integer::sum);
      }
    }
    System.out.println(ends);
    assertTrue(ends.containsKey(End.WRONG), ends.toString());
  }
}
