package gavel.spark.publish;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import gavel.spark.store.ForklessFileSystem;
import gavel.spark.store.LocalStore;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Schedules on a local file system that the scripts do not have, or that a sample of their steps would rarely meet. */
class RacesIT {
  private static final String LOGGED = "after createIfAbsent .*";
  private static GavelCluster cluster;
  private static FileSystem fs;

  private final Site site;
  private final Path output;

  RacesIT() throws IOException {
    site = new Site(fs, new LocalStore(), "file:" + Scratch.directory("races"));
    output = Path.of(site.directory);
  }

  @BeforeAll
  static void start() throws Exception {
    cluster = new GavelCluster();
    Configuration conf = new Configuration();
    ForklessFileSystem.use(conf);
    fs = FileSystem.newInstance(URI.create("file:///"), conf);
  }

  @AfterAll
  static void stop() throws IOException {
    cluster.close();
    fs.close();
  }

  private Schedule holdingAt(String... steps) {
    return new Schedule(cluster.client(), site, Stream.of(steps).map(Gate::at).toList());
  }

  private static void play(Schedule schedule, String text) {
    schedule.playPart(Script.of("the test", text));
    assertTrue(schedule.hasHeldAll(), "a driver never came to its step");
  }

  private Path find(String file) throws IOException {
    try (Stream<Path> paths = Files.walk(output.getParent())) {
      List<Path> found = paths.filter(path -> ScriptJob.standsFor(path.toString(), file)).toList();
      assertEquals(1, found.size(), found.toString());
      return found.get(0);
    }
  }

  /** Plays the text once the job "old" has run, and "new" is defined. */
  private void replaceOldOutput(List<String> steps, String text) throws IOException {
    try (Schedule schedule = holdingAt(steps.toArray(String[]::new))) {
      play(schedule, """
          job old overwrite a gone/stale
          job new overwrite a sub/b
          run old
          """ + text);
      site.checkClean();
    }
  }

  @Test
  void aDriverThatIsDeposedBeforeItAppendsChangesNothing() throws IOException {
    replaceOldOutput(List.of("before makeDirectories .*/_bin", "at the start"), """
        note
        start first new
        start second new
        wake first
        unchanged
        wake second
        expect new""");
  }

  @Test
  void aLateDriverFindsTheBinGoneBeforeItsSuccessorHasTidiedTheLog() throws IOException {
    replaceOldOutput(List.of(LOGGED, "before deleteTree .*/\\.gavel-[0-9a-f]+"), """
        start first new
        start second new
        wake first
        expect new
        wake second""");
  }

  @Test
  void aDriverThatIsDeposedWhileItRecoversSweepsItsMarker() throws IOException {
    replaceOldOutput(List.of(LOGGED, "before makeDirectories .*/mark-.*"), """
        start first new
        kill first
        start second new
        run new
        wake second
        expect new""");
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aLostFileIsPutBackAfterAnotherJobHasListedTheOutput(boolean killed) throws IOException {
    // A driver checks for a Go driver's log before its seal, and again between the seal and its own log entry.
    AtomicInteger looks = new AtomicInteger();
    Gate afterSeal = Gate.when(step -> step.matches("before list .*/_gavel/log/.*") && looks.incrementAndGet() == 2);
    try (Schedule schedule = new Schedule(cluster.client(), site, List.of(Gate.at(LOGGED), afterSeal))) {
      play(schedule, """
          job old overwrite a
          job new overwrite b c
          job repair overwrite d
          run old
          start first new
          kill first""");
      Path staged = find("c");
      Path aside = Files.move(staged, output.resolveSibling("aside"));
      play(schedule, "start second repair");
      Files.move(aside, staged);
      play(schedule, killed ? "kill second" : "wake second");
      play(schedule, """
          run new
          expect new
          run repair
          expect repair""");
    }
  }

  @Test
  void anOldFileIsRemovedWhileAnAppendGivesThePublishUp() throws IOException {
    try (Schedule schedule = holdingAt(LOGGED, "before deleteTree .*/_bin")) {
      play(schedule, """
          job old overwrite a b
          job new overwrite c
          job more append d
          run old
          start first new
          lose new c
          start second more""");
      // Remove what the first driver would, since it has not seen the loss.
      site.delete(output + "/" + Layout.SUCCESS);
      site.delete(find("a").toString());
      play(schedule, """
          wake second
          expect unmarked""");
    }
  }

  @Test
  void aFileTakesTheNameOfADirectoryThatALateDriverMeansToTidy() throws IOException {
    try (Schedule schedule = holdingAt("before deleteIfEmpty .*/gone")) {
      play(schedule, """
          job old overwrite gone/stale
          job new overwrite
          run old
          start first new
          run new""");
      Files.delete(output.resolve(Layout.SUCCESS));
      Files.writeString(output.resolve("gone"), "another program's");
      play(schedule, "wake first");
      assertEquals(Set.of("gone"), site.files().keySet());
    }
  }
}
