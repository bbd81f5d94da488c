package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Spark;
import gavel.spark.rule.Choices;
import gavel.spark.stage.Codec;
import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.Map;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** A job that a release's jar began, and this one takes over. */
class UpgradeIT extends OneJvm {
  @Test
  void theFirstReleasesWritesEndRightOrStop() throws Exception {
    Files.writeString(Files.createDirectory(root.resolve("in")).resolve("a.json"), "{\"id\":1}");
    Write unchanged = Write.of("append", path("unchanged"), rows(0));
    Write loaded = Write.of("append", path("loaded"), "SELECT * FROM json.`" + path("in") + "`");
    Write random = Write.of("append", path("random"), "SELECT id, rand() FROM range(3)");
    Write deleted = Write.of("overwrite", path("deleted"), "SELECT id, rand() FROM range(3)");
    Write computing = Write.of("append", path("computing"), rows(0));
    Write publishing = Write.of("overwrite", path("publishing"), rows(0)).partitioned();
    String table = "CREATE TABLE t USING json LOCATION '" + path("t") + "' AS " + rows(0);
    driver.submit(Map.of()).succeeds();
    try (Driver released = new Driver(Spark.LOCAL, Release.all().get(0).properties())) {
      released.submit(gavel.settings(job)).succeeds();
      for (Write write : new Write[] {unchanged, loaded, random, deleted}) {
        released.write(write).succeeds();
      }
      released.sql(table);
      released.write(computing, FAIL, 4).fails("stopped by the gate");
      released.write(publishing, FAIL, "Moving partition 4").fails("stopped by the gate");
    }
    Files.writeString(root.resolve("in/b.json"), "{\"id\":2}");
    FileUtils.deleteDirectory(root.resolve("deleted").toFile());

    submit();
    driver.write(unchanged).succeeds().logs("Gavel skips");
    driver.write(loaded).fails("an earlier release");
    driver.write(random).fails(Choices.CHANGED_WRITE);
    driver.write(deleted).succeeds().logs("Gavel repeats");
    driver.sql(table);
    assertFalse(driver.write(computing).succeeds().logs("Gavel resumes").computed().contains(0));
    driver.write(publishing).succeeds().logs("Gavel skips");
    driver.sql("SET " + Choices.CHANGED_WRITE + "=replace");
    driver.write(loaded).succeeds();
    driver.sql("SET " + Choices.CHANGED_WRITE + "=skip");
    driver.write(random).succeeds();

    submit(Driver.KEEP_TABLES, "");
    driver.sql(table);
    for (Write write : new Write[] {unchanged, loaded, computing, publishing}) {
      driver.write(write).succeeds().logs("Gavel skips");
      driver.assertHolds(write, write.query());
    }
    assertEquals(3, driver.sql(random.output()).size());
    assertEquals(3, driver.sql(deleted.output()).size());
    assertEquals(driver.sql(rows(0)), driver.sql("SELECT * FROM json.`" + path("t") + "`"));
  }

  static Stream<Release> laterReleases() throws Exception {
    return Release.all().stream().skip(1);
  }

  @ParameterizedTest
  @MethodSource("laterReleases")
  void aLaterReleasesWritesAreKept(Release release) throws Exception {
    Write finished = Write.of("append", path("finished"), rows(0));
    Write computing = Write.of("append", path("computing"), rows(0));
    Write publishing = Write.of("overwrite", path("publishing"), rows(0)).partitioned();
    driver.submit(Map.of()).succeeds();
    try (Driver released = new Driver(Spark.LOCAL, release.properties())) {
      released.submit(gavel.settings(job)).succeeds();
      released.write(finished).succeeds();
      released.write(computing, FAIL, 4).fails("stopped by the gate");
      released.write(publishing, FAIL, "Moving part-00004").fails("stopped by the gate");
    }

    submit();
    driver.write(finished).succeeds().logs("Gavel skips");
    assertFalse(driver.write(computing).succeeds().logs("Gavel resumes").computed().contains(0));
    driver.write(publishing).succeeds().logs("Gavel skips");
    for (Write write : new Write[] {finished, computing, publishing}) {
      driver.assertHolds(write, write.query());
    }
  }

  @Test
  void aLaterFormatIsRefused() throws Exception {
    ByteArrayOutputStream stored = new ByteArrayOutputStream();
    try (GZIPOutputStream out = new GZIPOutputStream(stored)) {
      out.write("{\"format\":3,\"files\":1}".getBytes(StandardCharsets.UTF_8));
    }
    String error = assertThrows(IllegalStateException.class, () -> Codec.decode(stored.toByteArray(), Receipt.class))
        .getMessage();
    assertTrue(error.contains("format 3"), error);
  }
}
