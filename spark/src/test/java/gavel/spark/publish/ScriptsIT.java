package gavel.spark.publish;

import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.S3;
import gavel.spark.harness.Scratch;
import gavel.spark.s3.Bucket;
import gavel.spark.store.ForklessFileSystem;
import gavel.spark.store.Store;
import gavel.spark.write.Hdfs;
import java.io.IOException;
import java.net.URI;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/**
 * Plays the publishing scripts, at a sample of their steps. {@code -Dscripts.seed=N} repeats a sample,
 * {@code -Dscripts.everyStep} plays every step of the scripts with one start, and {@code -Dscripts.only=REGEX} picks scripts.
 */
class ScriptsIT {
  private static final long SEED = Long.getLong("scripts.seed", new Random().nextLong());
  private static final boolean EVERY_STEP = Boolean.getBoolean("scripts.everyStep");
  private static final String ONLY = System.getProperty("scripts.only", ".*");
  /** With scripts.everyStep, how many random schedules are played of a script that has two starts. */
  private static final int PAIRS = 200;
  private static final int AT_ONCE = 4;
  private static GavelCluster cluster;

  @BeforeAll
  static void start() throws Exception {
    System.out.println("scripts.seed=" + SEED);
    cluster = new GavelCluster();
  }

  @AfterAll
  static void stop() {
    cluster.close();
  }

  @Test
  void onTheLocalFileSystem() throws Exception {
    onFileSystem("file:" + Scratch.directory("scripts"), 4);
  }

  @Test
  void onHdfs() throws Exception {
    try (Hdfs hdfs = new Hdfs()) {
      onFileSystem(hdfs.root(), 1);
    }
  }

  @Test
  void onS3() throws Exception {
    onBucket(Script.all(), 1);
  }

  /** Also runs on Spark 3.5, whose S3A has another SDK and other magic paths. */
  @Test
  @Tag("sample")
  void takeoversOnS3() throws Exception {
    onBucket(List.of(Script.named("killed"), Script.named("woken-after-old-bytes-return")), 2);
  }

  private static void onFileSystem(String root, int sample) throws Exception {
    Configuration conf = new Configuration();
    ForklessFileSystem.use(conf);
    // By default, closing a file on HDFS often waits 400 ms for the DataNode's report.
    conf.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 5);
    conf.setInt("dfs.client.block.write.locateFollowingBlock.retries", 12);
    Store store = Store.of(new Path(root), conf);
    try (FileSystem fs = FileSystem.newInstance(URI.create(root), conf)) {
      play(Script.all(), () -> new Site(fs, store, root), sample);
    }
  }

  private static void onBucket(List<Script> scripts, int sample) throws Exception {
    S3 s3 = S3.shared();
    s3.reset();
    String root = s3.root("scripts");
    try (FileSystem fs = FileSystem.newInstance(URI.create(root), s3.configuration())) {
      Bucket bucket = Bucket.of(fs);
      play(scripts, () -> new S3Site(fs, bucket, root), sample);
    }
    Set<String> operations = s3.requests().keySet();
    assertTrue(operations.contains("CompleteMultipartUpload"), "the proxy saw only " + operations);
    assertFalse(operations.contains("CopyObject") || operations.contains("UploadPartCopy"), "a copy is among " + operations);
  }

  /** Plays {@code sample} schedules of each script, and reports the first that fails in each. */
  private static void play(List<Script> scripts, Supplier<Site> sites, int sample) throws IOException {
    Gate counter = Gate.never();
    play(Script.named("killed"), sites.get(), List.of(counter));
    int length = counter.steps();
    List<Script> chosen = scripts.stream().filter(script -> script.name().matches(ONLY)).toList();
    AtomicInteger played = new AtomicInteger();
    AtomicInteger held = new AtomicInteger();
    List<AssertionError> failures = new CopyOnWriteArrayList<>();
    Parallel.forEach(AT_ONCE, chosen, script -> {
      boolean everyStep = EVERY_STEP && script.starts() == 1;
      int count = everyStep ? Integer.MAX_VALUE : EVERY_STEP ? PAIRS : sample;
      Random random = new Random(SEED ^ script.name().hashCode());
      try {
        for (int i = 0; i < count; i++) {
          IntStream steps = everyStep ? IntStream.of(i) : random.ints(script.starts(), 0, length);
          played.incrementAndGet();
          if (play(script, sites.get(), steps.mapToObj(Gate::at).toList())) {
            held.incrementAndGet();
          } else if (everyStep) {
            break;
          }
        }
      } catch (AssertionError e) {
        System.out.println(e.getMessage()); // A long run need not end before this is seen.
        failures.add(e);
      }
    });
    System.out.printf("%d schedules, %d with a hold, where a driver takes about %d steps%n", played.get(), held.get(), length);
    assertAll("scripts.seed=" + SEED, failures.stream().map(failure -> () -> fail(failure.getMessage(), failure)));
    assertTrue(held.get() > played.get() / 4, "too few drivers were held");
  }

  private static boolean play(Script script, Site site, List<Gate> gates) {
    try (Schedule schedule = new Schedule(cluster.client(), site, gates)) {
      return schedule.play(script);
    }
  }
}
