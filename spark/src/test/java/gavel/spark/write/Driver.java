package gavel.spark.write;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.ObjectMapper;
import gavel.spark.harness.Child;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.Spark;
import gavel.spark.rule.Choices;
import gavel.spark.write.Gate.Action;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.commons.lang3.StringUtils;

/** A test's handle on a driver's JVM. Starting one costs more than most cases do, so one serves many. */
final class Driver implements AutoCloseable {
  static final ObjectMapper JSON = new ObjectMapper();
  /** Two executor JVMs, with slots enough to hold two writes halfway. */
  static final String CLUSTER = "local-cluster[2,4,1024]";
  /** A setting with which the new context starts with the tables of the last, as if they shared a metastore. */
  static final String KEEP_TABLES = "test.keepTables";
  private static final int NO_PARTITION = Integer.MAX_VALUE;
  private static final Pattern KEPT = Pattern.compile(": (\\d+) of \\d+ partitions are already committed(?:, and (\\d+) of)?");

  record Reply(List<String> rows, String error) {}

  /** A request that was sent. */
  final class Call {
    private final Gate gate;
    private final int logStart = process.output().length();
    private int logEnd = Integer.MAX_VALUE;

    private Call(Gate gate) throws IOException {
      this.gate = gate;
    }

    Reply reply() throws Exception {
      process.await("a reply", () -> Files.exists(gate.file("reply")));
      logEnd = Math.min(logEnd, process.output().length());
      return JSON.readValue(gate.file("reply").toFile(), Reply.class);
    }

    private String log() throws IOException {
      return StringUtils.substring(process.output(), logStart, logEnd);
    }

    Call succeeds() throws Exception {
      assertNull(reply().error());
      return this;
    }

    Call fails(String why) throws Exception {
      String error = String.valueOf(reply().error());
      assertTrue(error.contains(why), "expected an error with \"" + why + "\", got " + error);
      return this;
    }

    /** Exactly one line has all the texts. */
    Call logs(String... texts) throws Exception {
      String log = log();
      assertEquals(1, log.lines().filter(line -> Stream.of(texts).allMatch(line::contains)).count(),
          "lines with " + List.of(texts) + " in " + log);
      return this;
    }

    Call reachesGate() throws Exception {
      process.await("the gate", () -> Files.exists(gate.file("reached")) || Files.exists(gate.file("reply")));
      if (!Files.exists(gate.file("reached"))) {
        throw new AssertionError("Ended before the gate: " + reply());
      }
      return this;
    }

    Call open() throws IOException {
      Files.createFile(gate.file("open"));
      return this;
    }

    /** The partitions whose tasks began to write. */
    Set<Integer> computed() throws IOException {
      return ran("computed");
    }

    /** The partitions whose tasks came to the {@link Gate#filter} of that name. */
    Set<Integer> ran(String stage) throws IOException {
      try (Stream<Path> files = Files.list(Path.of(gate.directory()))) {
        return files.map(file -> file.getFileName().toString()).filter(name -> name.startsWith(stage + "-"))
            .map(name -> Integer.valueOf(name.substring(stage.length() + 1)))
            .collect(Collectors.toCollection(TreeSet::new));
      }
    }

    /** How many tasks came to any such filter. */
    int mapTasks() throws IOException {
      return ran("task").size();
    }

    /** The map and write tasks that the driver says it kept. */
    int kept() throws IOException {
      Matcher line = KEPT.matcher(log());
      return !line.find() ? 0 : Integer.parseInt(line.group(1)) + Integer.parseInt(Objects.toString(line.group(2), "0"));
    }
  }

  final Child process;
  private final Path calls = Scratch.directory("calls");

  Driver(String master) throws IOException {
    this(master, Map.of());
  }

  Driver(String master, Map<String, String> properties) throws IOException {
    Map<String, String> all = new HashMap<>(properties);
    all.putAll(Map.of("spark.hadoop.fs.file.impl", Gate.Local.class.getName(), "spark.hadoop.fs.hdfs.impl",
        Gate.Hdfs.class.getName(), "spark.hadoop.fs.s3a.impl", Gate.S3A.class.getName(), "spark.hadoop.dfs.replication", "1",
        "spark.locality.wait", "0"));
    process = Spark.submit(DriverMain.class, master, all);
  }

  /** Stops the SparkContext, if there is one, and starts another. */
  Call submit(Map<String, String> settings, String... more) throws Exception {
    Map<String, String> all = new HashMap<>(settings);
    all.put(Choices.NEW_CONTEXT, "skip"); // Here a new context stands for a new submission.
    for (int i = 0; i < more.length; i += 2) {
      all.put(more[i], more[i + 1]);
    }
    return send("submit", all, Action.WATCH, NO_PARTITION, null);
  }

  List<String> sql(String statement) throws Exception {
    return send("sql", statement, Action.WATCH, NO_PARTITION, null).succeeds().reply().rows();
  }

  List<String> metricsOfLastWrite() throws Exception {
    return send("metrics", "", Action.WATCH, NO_PARTITION, null).succeeds().reply().rows();
  }

  /** Makes the view {@code rdd}, which has the query's rows and hides where they came from. */
  void viewOfRdd(String query) throws Exception {
    send("rdd", query, Action.WATCH, NO_PARTITION, null).succeeds();
  }

  /** Registers {@code plus(id)}. */
  void udf(long plus, boolean deterministic) throws Exception {
    send("udf", Map.of("plus", plus, "deterministic", deterministic), Action.WATCH, NO_PARTITION, null).succeeds();
  }

  Call write(Write write) throws Exception {
    return send("write", write, Action.WATCH, NO_PARTITION, null);
  }

  Call write(Write write, Action action, int partition) throws Exception {
    return send("write", write, action, partition, null);
  }

  /** Acts in the tasks that come to the {@link Gate#filter} of that name. */
  Call write(Write write, Action action, String stage, int partition) throws Exception {
    return send("write", write, action, partition, stage);
  }

  /** Acts when the driver first logs a message that starts with {@code step}. */
  Call write(Write write, Action action, String step) throws Exception {
    return send("write", write, action, NO_PARTITION, step);
  }

  /** The output holds the rows of these queries, each as often as they give it, and no others. */
  void assertHolds(Write write, String... queries) throws Exception {
    List<String> expected = sql("(" + String.join(") UNION ALL (", queries) + ")");
    assertFalse(expected.isEmpty());
    List<String> found = sql(write.output());
    assertEquals(expected.size(), found.size(), "rows in " + write.path());
    assertEquals(expected, found, write.path());
  }

  private Call send(String op, Object argument, Action action, int partition, String step) throws IOException {
    Gate gate = new Gate(Files.createTempDirectory(calls, op).toString(), action, partition, step);
    Call call = new Call(gate);
    process.tell(JSON.writeValueAsString(Map.of("op", op, "argument", argument, "reply", gate.file("reply").toString(),
        "gate", op.equals("write") ? gate : "")));
    return call;
  }

  @Override
  public void close() {
    process.close();
  }
}
