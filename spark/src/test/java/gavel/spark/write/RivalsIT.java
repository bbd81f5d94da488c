package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.Action.HOLD;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.write.Driver.Call;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Test;

/** What an application sees when another writes to its output. Two writes of one application are rivals as two jobs are. */
class RivalsIT extends OneJvm {
  private Write write(String mode, int from) {
    return Write.of(mode, path("out"), rows(from));
  }

  private void writeAsAnotherJob(Write write) throws Exception {
    submit("spark.gavel.job", job + "-rival");
    driver.write(write).succeeds();
    submit();
  }

  @Test
  void aJobThatDiedWhilePublishingAddsNothingAfterALaterOverwrite() throws Exception {
    Write append = write("append", 0);
    driver.write(append, FAIL, "Moving part-00004").fails("stopped by the gate");
    writeAsAnotherJob(write("overwrite", 1000));
    driver.assertHolds(append, rows(1000));
    driver.write(append).fails("stops before the write");
    driver.assertHolds(append, rows(1000));
  }

  @Test
  void aLaterAppendFirstFinishesAnInterruptedPublish() throws Exception {
    Write overwrite = write("overwrite", 0);
    driver.write(overwrite, FAIL, "Moving part-00004").fails("stopped by the gate");
    submit("spark.gavel.job", job + "-rival");
    driver.write(write("append", 1000)).succeeds();
    driver.assertHolds(overwrite, rows(0), rows(1000));
  }

  @Test
  void aNewJobStartsAfreshWhereAHalfPublishedOutputWasDeleted() throws Exception {
    driver.write(write("append", 0), FAIL, "Moving part-00004").fails("stopped by the gate");
    FileUtils.deleteDirectory(root.resolve("out").toFile());
    submit("spark.gavel.job", job + "-rival");
    Write fresh = write("errorifexists", 1000);
    driver.write(fresh).succeeds();
    driver.assertHolds(fresh, rows(1000));
  }

  @Test
  void anOutputThatAppearsMeanwhileCountsForTheSaveMode() throws Exception {
    for (String mode : List.of("errorifexists", "ignore")) {
      Write late = Write.of(mode, path(mode), rows(0));
      Call call = driver.write(late, HOLD, 7).reachesGate();
      driver.write(Write.of("append", late.path(), rows(1000))).succeeds();
      if (mode.equals("ignore")) {
        call.open().succeeds();
      } else {
        call.open().fails("PATH_ALREADY_EXISTS");
      }
      driver.assertHolds(late, rows(1000));
    }
  }

  @Test
  void anOverwriteWhosePlanIsOutOfDateChangesNothingAndCanBeMadeAgain() throws Exception {
    Write overwrite = write("overwrite", 0);
    Call call = driver.write(overwrite, HOLD, "Sealing").reachesGate();
    driver.write(write("append", 1000)).succeeds();
    call.open().fails("has published there since");
    driver.assertHolds(overwrite, rows(1000));
    driver.write(overwrite).succeeds();
    driver.assertHolds(overwrite, rows(0));
  }

  @Test
  void aWriteAndGavelRunEachStopWhileTheOtherIsUnfinished() throws Exception {
    assertTrue(gavelRun("theirs", "false").contains("failed"));
    driver.write(Write.of("overwrite", path("theirs"), rows(0))).fails("is writing to");

    submit("spark.gavel.job", job + "-rival");
    driver.write(write("append", 0), FAIL, "Moving part-00004").fails("stopped by the gate");
    assertTrue(gavelRun("out", "true").contains("has begun to publish"));
  }

  private String gavelRun(String out, String command) throws Exception {
    Files.writeString(root.resolve("input"), "");
    try (Child run = new Child(root.resolve(out + ".log"), root, Map.of(), List.of(GavelCluster.binary().toString(), "run",
        "--overwrite", "--attempts", "1", "--out", out, "input", "--", command))) {
      run.awaitOutput("gavel: ");
      return run.output();
    }
  }
}
