package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.Action.HOLD;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import gavel.spark.rule.Choices;
import gavel.spark.write.Driver.Call;
import java.nio.file.Files;
import java.util.Map;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Test;

/** Writes that could be mistaken for each other. None may be silently skipped or doubled. */
class MatchingIT extends OneJvm {
  private static String ids(int from) {
    return "SELECT id FROM range(" + from + ", " + (from + 10) + ", 1, 2)";
  }

  private Write blind(String mode, int from) {
    return Write.of(mode, path("out"), ids(from)).option(Write.THROUGH_RDD, "");
  }

  @Test
  void aSecondContextInOneProcessIsNotTakenForAResubmission() throws Exception {
    driver.write(blind("append", 0)).succeeds();
    submit(Choices.NEW_CONTEXT, "fail");
    driver.write(Write.of("append", path("out"), ids(10))).succeeds();
    driver.write(blind("append", 20)).fails(Choices.NEW_CONTEXT);
    submit(Choices.NEW_CONTEXT, "run");
    driver.write(blind("append", 20)).succeeds();
    driver.assertHolds(blind("append", 0), ids(0), ids(10), ids(20));
  }

  @Test
  void aSecondContextKeepsToItsSaveModes() throws Exception {
    Write first = Write.of("ignore", path("out"), ids(0));
    driver.write(first).succeeds();
    submit(Choices.NEW_CONTEXT, "fail");
    driver.write(Write.of("errorifexists", path("out"), ids(10))).fails("PATH_ALREADY_EXISTS");
    driver.write(Write.of("ignore", path("out"), ids(10))).succeeds();
    driver.assertHolds(first, ids(0));
  }

  @Test
  void queriesThatDifferOnlyInAnOperatorAreNotTheSameWrite() throws Exception {
    Write high = Write.of("append", path("out"), ids(0) + " WHERE id > 5");
    driver.write(high).succeeds();
    submit();
    driver.write(Write.of("append", path("out"), ids(0) + " WHERE id <= 5")).fails(Choices.CHANGED_WRITE);
    driver.write(high).succeeds().logs("Gavel skips");
  }

  @Test
  void anAppendUnderAnotherSettingIsNotTakenForAnotherWrite() throws Exception {
    Write append = Write.of("append", path("out"), ids(0));
    Write total = Write.of("append", path("out"), "SELECT sum(id) AS id FROM json.`" + path("out") + "`");
    driver.write(append).succeeds();
    driver.write(total).succeeds();
    submit("spark.sql.session.timeZone", "Pacific/Chatham", Choices.CHANGED_WRITE, "run");
    driver.write(append).fails(Choices.CHANGED_WRITE + "=skip");
    driver.sql("SET " + Choices.CHANGED_WRITE + "=skip");
    driver.write(append).succeeds();
    driver.write(total).succeeds();
    driver.assertHolds(append, ids(0), "SELECT 45L");
  }

  @Test
  void namelessWritesAreNotMatchedByOrderOnceOneHasFailed() throws Exception {
    driver.write(blind("append", 0), FAIL, 0).fails("stopped by the gate");
    driver.write(blind("append", 10)).succeeds();
    submit();
    driver.write(blind("append", 0)).fails(Choices.CHANGED_WRITE);
    driver.write(blind("append", 10)).succeeds();
    driver.write(blind("append", 0)).succeeds();
    driver.assertHolds(blind("append", 0), ids(0), ids(10));
  }

  @Test
  void aNamelessWriteThatFailedWhilePublishingDoesNotSwallowTheNext() throws Exception {
    driver.write(blind("append", 0), FAIL, "Moving part-00001").fails("stopped by the gate");
    driver.write(blind("append", 10)).fails(Choices.CHANGED_WRITE);
    driver.assertHolds(blind("append", 0), ids(0));
  }

  @Test
  void namelessWritesThatOverlappedAreMatchedByTheirRows() throws Exception {
    Call first = driver.write(blind("append", 0), HOLD, "Sealing").reachesGate();
    driver.write(blind("append", 10)).succeeds();
    first.open().succeeds();
    submit();
    driver.write(blind("append", 0)).succeeds().logs("its rows are the same");
    driver.write(blind("append", 10)).succeeds().logs("its rows are the same");
    driver.assertHolds(blind("append", 0), ids(0), ids(10));
  }

  @Test
  void aWriteThatWasIgnoredDoesNotUseUpAnAppend() throws Exception {
    Files.createDirectory(root.resolve("out"));
    for (int run = 0; run < 2; run++) {
      submit();
      driver.write(blind("ignore", 0)).succeeds();
      driver.write(blind("append", 10)).succeeds();
    }
    driver.assertHolds(blind("append", 0), ids(10));
  }

  @Test
  void aRepeatedWriteKeepsItsPlaceInTheOrder() throws Exception {
    driver.write(blind("append", 0)).succeeds();
    driver.write(blind("append", 10)).succeeds();
    FileUtils.deleteDirectory(root.resolve("out").toFile());
    submit(Choices.MISSING_OUTPUT, "run");
    driver.write(blind("append", 0)).succeeds();
    submit(Choices.MISSING_OUTPUT, "run");
    driver.write(blind("append", 0)).succeeds();
    driver.write(blind("append", 10)).succeeds();
    driver.assertHolds(blind("append", 0), ids(0), ids(10));
  }

  @Test
  void anOverwriteFollowsARepeatedInput() throws Exception {
    Write input = Write.of("overwrite", path("in"), "SELECT uuid() AS id FROM range(4)");
    Write copy = Write.of("overwrite", path("copy"), input.output());
    for (int run = 0; run < 2; run++) {
      submit();
      FileUtils.deleteDirectory(root.resolve("in").toFile());
      driver.write(input).succeeds();
      driver.write(copy).succeeds();
    }
    driver.assertHolds(copy, input.output());
  }

  @Test
  void filesThatWereMovedOrCompactedAreNotWrittenAgain() throws Exception {
    Write moved = Write.of("overwrite", path("staging/out"), ids(0));
    Write compacted = Write.of("append", path("log"), ids(0));
    driver.write(moved).succeeds();
    driver.write(compacted).succeeds();
    Files.move(root.resolve("staging/out"), Files.createDirectory(root.resolve("archive")).resolve("monday"));
    FileUtils.cleanDirectory(root.resolve("log").toFile());
    Files.writeString(root.resolve("log/compacted.json"), "{}");
    submit();
    driver.write(moved).fails("One is now " + path("archive/monday"));
    driver.write(compacted).fails("compacted.json is newer");
    driver.sql("SET " + Choices.MISSING_OUTPUT + "=skip");
    driver.write(moved).succeeds().logs("Gavel skips");
    assertFalse(Files.exists(root.resolve("staging/out")));
  }

  @Test
  void aWriteThatIsOutdatedAndThenLeftOutIsNamed() throws Exception {
    driver.write(Write.of("overwrite", path("a"), ids(0))).succeeds();
    driver.write(Write.of("overwrite", path("b"), "SELECT * FROM json.`" + path("a") + "`")).succeeds();
    submit();
    driver.write(Write.of("overwrite", path("a"), ids(10))).succeeds();
    driver.submit(Map.of()).succeeds().logs("write-1 (to file:" + path("b") + ") earlier");
  }

  @Test
  void aSessionThatNamesAJobWritesUnderIt() throws Exception {
    Write write = Write.of("append", path("out"), ids(0));
    for (int run = 0; run < 2; run++) {
      driver.submit(gavel.settings(job + run)).succeeds();
      driver.sql("SET spark.gavel.job=" + job + "-session");
      driver.write(write).succeeds();
    }
    driver.assertHolds(write, ids(0));
  }

  @Test
  void anOverwriteRemovesNothingThroughALink() throws Exception {
    Write old = Write.of("append", path("v1"), ids(0));
    driver.write(old).succeeds();
    Files.createSymbolicLink(root.resolve("latest"), root.resolve("v1"));
    driver.write(Write.of("overwrite", path("latest"), ids(10))).succeeds().logs("Gavel does not cover");
    Files.createSymbolicLink(Files.createDirectory(root.resolve("parts")).resolve("p=1"), root.resolve("v1"));
    driver.write(Write.of("overwrite", path("parts"), "SELECT 7 AS id, 1 AS p").dynamic()).fails("is a link");
    assertEquals(driver.sql(ids(0)), driver.sql(old.output()));
  }
}
