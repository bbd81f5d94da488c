package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.Action.HOLD;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.write.Driver.Call;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.List;
import java.util.Map;
import java.util.Set;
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
    for (String step : List.of("Logged", "Moving part-00004")) {
      for (String mode : List.of("errorifexists", "append")) {
        Path out = root.resolve(mode + step.length());
        submit("spark.gavel.job", job + out.getFileName());
        driver.write(Write.of("append", out.toString(), rows(0)), FAIL, step).fails("stopped by the gate");
        FileUtils.deleteDirectory(out.toFile());
        submit();
        Write fresh = Write.of(mode, out.toString(), rows(1000));
        driver.write(fresh).succeeds();
        driver.assertHolds(fresh, rows(1000));
      }
    }
  }

  @Test
  void aHalfPublishedWriteWhoseLogAndStagingWereDeletedIsNotMadeAgain() throws Exception {
    Write append = write("append", 0);
    driver.write(append, FAIL, "Moving part-00004").fails("stopped by the gate");
    for (File hidden : root.toFile().listFiles(file -> file.getName().startsWith(".gavel-"))) {
      FileUtils.deleteDirectory(hidden);
    }
    submit();
    driver.write(append).fails("may not be whole");
    assertEquals(400, driver.sql(append.output()).size());
  }

  @Test
  void noAppendMarksAnOutputWhoseOldFilesWentForNewOnesThatAreLost() throws Exception {
    driver.write(write("append", 0)).succeeds();
    driver.write(write("overwrite", 1000), FAIL, "Moving").fails("stopped by the gate");
    FileUtils.deleteDirectory(root.toFile().listFiles(file -> file.getName().matches("\\.gavel-\\p{XDigit}+"))[0]);
    submit("spark.gavel.job", job + "-rival");
    driver.write(write("append", 2000)).fails("it has removed 16 of 16 old files");
    Write overwrite = write("overwrite", 3000);
    driver.write(overwrite).succeeds();
    driver.assertHolds(overwrite, rows(3000));
  }

  @Test
  void aPublishThatIsStuckNamesItsJobAndTheWayOut() throws Exception {
    Files.writeString(Files.createDirectory(root.resolve("out")).resolve("p=0"), "");
    driver.write(write("append", 0).partitioned()).fails("p=0");
    submit("spark.gavel.job", job + "-rival");
    Write overwrite = write("overwrite", 1000).partitioned();
    driver.write(overwrite).fails("Job " + job + " began to publish");
    FileUtils.deleteDirectory(root.resolve("out").toFile());
    driver.write(overwrite).succeeds();
    driver.assertHolds(overwrite, rows(1000));
  }

  /** As after Gavel is restored from a backup that was taken before the stage was published. */
  @Test
  void anOverwriteRemovesEarlierFilesOfItsOwnStage() throws Exception {
    Write overwrite = write("overwrite", 0);
    driver.write(overwrite, FAIL, "Sealing").fails("stopped by the gate");
    String tag = root.toFile().list((parent, name) -> name.matches("\\.gavel-\\p{XDigit}+"))[0].substring(".gavel-".length());
    Files.writeString(Files.createDirectory(root.resolve("out")).resolve("part-00000-" + tag + "-9-0-0.json"), "{\"id\":-1}");
    submit();
    driver.write(overwrite).succeeds();
    driver.assertHolds(overwrite, rows(0));
  }

  @Test
  void theLogIsAsWritableAsTheOutput() throws Exception {
    Set<PosixFilePermission> shared = PosixFilePermissions.fromString("rwxrwx---");
    Files.setPosixFilePermissions(Files.createDirectory(root.resolve("out")), shared);
    driver.write(write("append", 0)).succeeds();
    for (String directory : List.of("", "_entries", "_work")) {
      assertEquals(shared, Files.getPosixFilePermissions(root.resolve(".gavel-log-out").resolve(directory)));
    }
  }

  @Test
  void readersThatMatchTheLogsByAGlobFindNothingInThem() throws Exception {
    for (String out : List.of("t/day=1", "t/day=2", "plain/a", "plain/b")) {
      driver.write(Write.of("append", path(out), "SELECT 1 AS id")).succeeds();
    }
    for (String options : List.of("basePath '" + path("t") + "', path '" + path("t/*"),
        "recursiveFileLookup true, path '" + path("plain/*"), "path '" + path("plain/*/*"))) {
      driver.sql("CREATE OR REPLACE TEMPORARY VIEW globbed USING json OPTIONS (" + options + "')");
      assertEquals(List.of("[1]", "[1]"), driver.sql("SELECT id FROM globbed"), options);
    }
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
