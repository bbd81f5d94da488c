package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Gate.Action.FAIL_ONCE_AFTER_COMMIT;
import static gavel.spark.write.Gate.Action.HOLD;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.S3;
import gavel.spark.harness.S3.Rule;
import gavel.spark.s3.Bucket;
import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.write.Driver.Call;
import java.io.IOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.hadoop.fs.FileSystem;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Spark's writes to a real S3 server. The steps of publishing itself are in {@code ScriptsIT}. */
class S3IT extends OneJvm {
  private static final Set<Integer> FIRST_HALF = Set.of(0, 1, 2, 3);
  private static final Set<Integer> SECOND_HALF = Set.of(4, 5, 6, 7);

  private S3 s3;
  private Bucket bucket;
  private String base;

  @Override
  void start(String name) throws Exception {
    s3 = S3.shared();
    s3.reset();
    base = s3.root("spark");
    bucket = Bucket.of(FileSystem.newInstance(URI.create(base), s3.directConfiguration()));
    super.start("s3-" + name);
  }

  @Override
  void submit(String... settings) throws Exception {
    driver.submit(settings(), settings).succeeds();
  }

  private Map<String, String> settings() {
    Map<String, String> settings = gavel.settings(job);
    settings.putAll(s3.sparkSettings());
    return settings;
  }

  @AfterEach
  void nothingWasCopied() throws Exception {
    Map<String, Integer> requests = s3.requests();
    s3.reset();
    assertEquals(0, requests.getOrDefault("CopyObject", 0) + requests.getOrDefault("UploadPartCopy", 0));
  }

  /** Every object but the logs, relative to the base. */
  private List<String> objects() throws IOException {
    String prefix = S3.key(base) + "/";
    return bucket.list(prefix, Integer.MAX_VALUE).stream().map(key -> key.substring(prefix.length()))
        .filter(name -> !name.isEmpty() && !name.endsWith("/") && !name.matches("(.*/)?\\.gavel-log-[^/]*/_entries/.*")).toList();
  }

  private void assertNothingLeft() throws Exception {
    assertEquals(List.of(), s3.uploads(base + "/"));
    assertEquals(List.of(), objects().stream().filter(name -> name.contains(".gavel-") || name.contains("__magic")).toList());
  }

  @Test
  @Tag("sample")
  void everyKindOfWriteEndsAsInStockSparkOnADisk() throws Exception {
    submit("spark.sql.warehouse.dir", base + "/warehouse");
    int logStart = driver.process.output().length();
    List<Object> covered = Story.tell(driver, base, () -> objects().stream().map(Story::withoutIds).sorted().toList(), false);
    assertFalse(driver.process.output().substring(logStart).contains("does not cover"));
    assertNothingLeft();
    driver.submit(Map.of(), "spark.sql.warehouse.dir", path("warehouse")).succeeds();
    assertEquals(Story.tell(driver, root.toString(), () -> {
      try (Stream<java.nio.file.Path> files = Files.walk(root)) {
        return files.filter(Files::isRegularFile).map(file -> Story.withoutIds(root.relativize(file).toString()))
            .filter(name -> !name.endsWith(".crc")).sorted().toList();
      }
    }, false), covered);
  }

  @Test
  @Tag("sample")
  void aKilledDriverLosesNothingAndDoublesNothing() throws Exception {
    Progress progress = new Progress(gavel, job);
    driver.submit(Map.of()).succeeds();
    Write append = Write.of("append", base + "/append", rows(0));
    Write overwrite = Write.of("overwrite", base + "/overwrite", rows(0)).partitioned();
    Write shuffled = Write.of("errorifexists", base + "/shuffled",
        "SELECT /*+ REPARTITION(8, id) */ * FROM range(0, 800, 1, 4) WHERE " + Gate.filter("scan")).as("parquet");
    String[] saved = {ShuffleDirectory.KEY, base + "/saved"};
    bucket.put(S3.key(base + "/overwrite/p=7/old.json"), "{\"id\":-1}".getBytes(StandardCharsets.UTF_8));
    try (Driver killed = new Driver(Driver.CLUSTER)) {
      killed.submit(settings(), saved).succeeds();
      killed.write(append, HOLD, "Moving part-00004").reachesGate();
      killed.write(overwrite, HOLD, "Removing the old").reachesGate();
      killed.write(shuffled, HOLD, 4).reachesGate();
      killed.process.await("half of the commits", () -> progress.committed().equals(FIRST_HALF));
      killed.process.kill();
    }
    assertFalse(s3.uploads(append.path() + "/").isEmpty());

    submit(saved);
    for (Write write : List.of(append, overwrite)) {
      assertEquals(Set.of(), driver.write(write).succeeds().logs("Gavel skips").computed());
      driver.assertHolds(write, rows(0));
    }
    Call resumed = driver.write(shuffled).succeeds().logs("4 of 8 partitions are already committed, and 4 of 4 map tasks");
    assertEquals(SECOND_HALF, resumed.computed());
    assertEquals(0, resumed.mapTasks());
    driver.assertHolds(shuffled, "SELECT * FROM range(800)");
    assertEquals(3, objects().stream().filter(name -> name.endsWith("/_SUCCESS")).count());
    assertNothingLeft();
  }

  @Test
  void faultsEndInTheRightOutput() throws Exception {
    Write write = Write.of("overwrite", base + "/out", rows(0)).partitioned();
    bucket.put(S3.key(write.path() + "/old.json"), new byte[1]);
    s3.inject(new Rule("lose-reply", "CompleteMultipartUpload", "", 3, 0),
        new Rule("error-in-200", "CompleteMultipartUpload", "", 5, 0), new Rule("lose-reply", "PutObject", "/_entry", 0, 1),
        new Rule("conflict", "PutObject", "/_entry", 0, 2), new Rule("throttle", "", "", 11, 0),
        new Rule("error", "", "", 13, 0));
    driver.write(write, FAIL_ONCE_AFTER_COMMIT, 3).succeeds();
    assertEquals(Set.of("lose-reply", "error-in-200", "conflict", "throttle", "error"), s3.faults().keySet());
    s3.set(Map.of());
    driver.assertHolds(write, rows(0));
    assertNothingLeft();
  }

  @Test
  void anUploadThatIsLostBeforeTheLogCostsOnlyWork() throws Exception {
    Write write = Write.of("append", base + "/out", rows(0));
    driver.write(write, FAIL, "Sealing").fails("stopped by the gate");
    s3.abortUploads(write.path() + "/part-00005");
    submit();
    assertEquals(Set.of(5), driver.write(write).succeeds().computed());
    driver.assertHolds(write, rows(0));

    Write sealed = Write.of("append", base + "/sealed", rows(0));
    s3.inject(new Rule("error", "PutObject", "_changes", 0, 0));
    driver.write(sealed).fails("_changes");
    s3.set(Map.of());
    s3.abortUploads(sealed.path() + "/part-00005");
    driver.submit(settings()).succeeds().logs("has given up the write", "lifecycle rule");
    assertEquals(8, driver.write(sealed).succeeds().computed().size());
    driver.assertHolds(sealed, rows(0));
    assertNothingLeft();
  }

  @Test
  void anUploadThatIsLostInMidPublishStopsEveryJobButAnOverwrite() throws Exception {
    Write write = Write.of("append", base + "/out", rows(0));
    s3.inject(new Rule("expire", "CompleteMultipartUpload", "part-00005", 0, 1));
    driver.write(write).fails("lifecycle rule");
    submit();
    driver.write(write).fails("lifecycle rule");
    submit("spark.gavel.job", job + "-append");
    driver.write(Write.of("append", write.path(), rows(1000))).fails("The output may not be whole");
    assertFalse(objects().contains("out/_SUCCESS"));
    submit("spark.gavel.job", job + "-overwrite");
    driver.write(Write.of("overwrite", write.path(), rows(2000))).succeeds();
    driver.assertHolds(write, rows(2000));
  }

  @Test
  void aStoreThatIgnoresAConditionIsRefusedBeforeAnyTask() throws Exception {
    for (Map.Entry<String, String> flaw : Map.of("ignoreIfNoneMatch", "If-None-Match", "ignoreDeleteIfMatch", "If-Match")
        .entrySet()) {
      s3.set(Map.of(flaw.getKey(), true));
      Call call = driver.write(Write.of("append", base + "/out", "SELECT /*+ REPARTITION(2) */ * FROM range(9) WHERE "
          + Gate.filter("scan"))).fails("does not honour " + flaw.getValue());
      assertEquals(0, call.mapTasks());
      assertEquals(List.of(), objects());
    }
  }

  @Test
  void anotherProgramsUploadsAreLeftAlone() throws Exception {
    Write write = Write.of("overwrite", base + "/out", rows(0));
    List<String> foreign = List.of(S3.key(write.path() + "/_SUCCESS"), S3.key(write.path() + "/part-00000-other.json"));
    for (String key : foreign) {
      bucket.createUpload(key, Map.of());
    }
    driver.write(write, FAIL, 6).fails("stopped by the gate");
    driver.write(write).succeeds();
    assertEquals(foreign, s3.uploads(base + "/").stream().sorted().toList());
  }

  @Test
  void theSchemeS3IsCoveredWhereS3AServesIt() throws Exception {
    submit("spark.hadoop.fs.s3.impl", Gate.S3A.class.getName(),
        "spark.hadoop.fs.s3a.committer.magic.track.commits.in.memory.enabled", "true");
    Write write = Write.of("append", base.replace("s3a://", "s3://") + "/out", rows(0)).partitioned();
    driver.write(write, FAIL, 4).fails("stopped by the gate");
    assertTrue(driver.write(write).succeeds().kept() > 0);
    driver.assertHolds(write, rows(0));
    assertNothingLeft();
  }
}
