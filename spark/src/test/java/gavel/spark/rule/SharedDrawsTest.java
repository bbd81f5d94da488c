package gavel.spark.rule;

import static org.junit.jupiter.api.Assertions.assertEquals;

import gavel.spark.rule.Machine.Kill;
import gavel.spark.rule.Step.Save;
import gavel.spark.rule.Step.Source;
import gavel.spark.rule.Target.Mode;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class SharedDrawsTest {
  /** Each write shares random values with later ones, and never computes the same rows twice. */
  private final ModelMachine machine = new ModelMachine((write, computed, history, listing, choices) -> Decision.decide(
      new Write(write.session(), write.place(), write.target(), write.query(), write.roots(), write.files(), write.reads(), true),
      computed == null ? null : new Computed(Computed.UNKNOWN.rows(), computed.directories(), ""), history, listing, choices));

  @Test
  void anAppendThatCannotBeMadeAgainIsSkippedWhateverIsSetForChangedWrites() throws Exception {
    machine.put("in", "file", List.of("new:0"));
    machine.put("table", "file", List.of("old:0"));
    Save first = new Save("out", Mode.APPEND, List.of(new Source("in", null)), List.of(), "");
    machine.submit(Map.of());
    machine.save(first, Kill.NEVER);
    machine.save(new Save("table", Mode.APPEND, List.of(new Source("out", null), new Source("table", null)), List.of(), ""),
        Kill.NEVER);
    machine.submit(Map.of(Choices.CHANGED_WRITE, "run"));
    machine.save(first, Kill.NEVER);
    assertEquals(List.of("new:0"), machine.rows().get("out"));
  }
}
