package gavel.spark.write;

import static gavel.spark.write.YarnApplication.Append.FINISHED;
import static gavel.spark.write.YarnApplication.Append.HALF_PUBLISHED;
import static gavel.spark.write.YarnApplication.Append.HALF_WRITTEN;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.Yarn;
import gavel.spark.write.YarnApplication.Append;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Cluster mode on YARN. One kill interrupts both a write and a publish, since each attempt costs two more JVMs. */
class YarnIT {
  /** The test waits this out once, and a SparkContext must start within it even on a busy machine. */
  private static final int AM_WAIT_SECONDS = 40;
  /** Long enough for an application master that had timed out to exit. */
  private static final int HOLD_SECONDS = AM_WAIT_SECONDS + 3;

  @Test
  void yarnsSecondAttemptResumesAKilledApplicationMaster() throws Exception {
    Path root = Scratch.directory("application");
    YarnApplication first = new YarnApplication(root, 1);
    YarnApplication second = new YarnApplication(root, 2);
    try (GavelCluster gavel = new GavelCluster(); Yarn yarn = new Yarn();
        Child submission = yarn.submit(YarnApplication.class, settings(gavel), root.toString())) {
      awaitGate(submission, first.gate(HALF_WRITTEN));
      String applicationId = Files.readString(first.applicationIdFile());
      Progress progress = new Progress(gavel, applicationId);
      submission.await("half of the commits", () -> progress.committed().equals(Set.of(0, 1, 2, 3)));
      assertTrue(applicationMaster(first).destroyForcibly());
      assertEquals(YarnApplication.ROWS, rows(first.output(FINISHED)).size());
      assertEquals(YarnApplication.ROWS / 2, rows(first.output(HALF_PUBLISHED)).size());

      awaitGate(submission, second.gate(HALF_PUBLISHED));
      ProcessHandle recovering = applicationMaster(second);
      recovering.onExit().completeOnTimeout(recovering, HOLD_SECONDS, TimeUnit.SECONDS).get();
      assertTrue(recovering.isAlive(), "The application master gave up while the publish was being finished");
      assertFalse(Files.exists(second.jobFile()), "The application went on while its output was half published");
      Files.createFile(second.gate(HALF_PUBLISHED).file("open"));
      Files.createFile(second.gate(HALF_WRITTEN).file("open"));
      submission.awaitSuccess();
      assertEquals(applicationId, Files.readString(second.jobFile()));
    }

    assertEquals(List.of(), computed(second.gate(FINISHED)));
    assertEquals(List.of(), computed(second.gate(HALF_PUBLISHED)));
    assertEquals(List.of(4, 5, 6, 7), computed(second.gate(HALF_WRITTEN)));
    for (Append append : Append.values()) {
      assertEquals(IntStream.range(0, YarnApplication.ROWS).boxed().toList(), rows(second.output(append)), append.name());
      assertTrue(Files.exists(second.output(append).resolve("_SUCCESS")), append.name());
    }
  }

  private static Map<String, String> settings(GavelCluster gavel) {
    Map<String, String> settings = new HashMap<>(gavel.settings("unused"));
    settings.remove("spark.gavel.job");
    settings.put("spark.yarn.am.waitTime", AM_WAIT_SECONDS + "s");
    settings.put("spark.hadoop.fs.file.impl", Gate.Local.class.getName());
    return settings;
  }

  private static void awaitGate(Child submission, Gate gate) throws Exception {
    submission.await("the gate " + gate.directory(), () -> Files.exists(gate.file("reached")));
  }

  /** Looks only among this JVM's descendants, so that a stale id cannot name an unrelated process. */
  private static ProcessHandle applicationMaster(YarnApplication attempt) throws IOException {
    long pid = Long.parseLong(Files.readString(attempt.pidFile()));
    return ProcessHandle.current().descendants().filter(process -> process.pid() == pid).findAny().orElseThrow();
  }

  /** The partitions whose tasks began to write. */
  private static List<Integer> computed(Gate gate) {
    return IntStream.range(0, 8).filter(partition -> Files.exists(gate.file("computed-" + partition))).boxed().toList();
  }

  private static List<Integer> rows(Path output) throws IOException {
    List<String> lines = new ArrayList<>();
    try (Stream<Path> files = Files.list(output)) {
      for (Path file : files.filter(path -> path.toString().endsWith(".csv")).toList()) {
        lines.addAll(Files.readAllLines(file));
      }
    }
    return lines.stream().map(Integer::valueOf).sorted().toList();
  }
}
