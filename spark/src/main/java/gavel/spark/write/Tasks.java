package gavel.spark.write;

import gavel.spark.client.Journal;
import gavel.spark.publish.Destination;
import gavel.spark.publish.Layout;
import gavel.spark.publish.Manifest;
import gavel.spark.publish.Winners;
import gavel.spark.resume.Fingerprint;
import gavel.spark.resume.Resumption;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Stage;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.util.BitSet;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.hadoop.fs.Path;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.rdd.DeterministicLevel;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.datasources.WriteFilesSpec;
import org.apache.spark.sql.execution.datasources.WriteTaskResult;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Runs a write's tasks until every partition has a winner whose files are there, and whose rows fit with the rest. */
final class Tasks {
  private static final Logger LOG = LoggerFactory.getLogger(Tasks.class);
  private static final int MAX_ROUNDS = 4;

  private final Run run;
  private final Journal journal;
  private final Entry entry;
  private final Stage stage;
  private final Destination destination;
  private final Path output;
  private final Resumption resumption;
  private final TaskProtocol protocol;
  /** What Spark accepted from each task that this driver ran. */
  private final Map<Integer, WriteTaskResult> results = new TreeMap<>();

  Tasks(Run run, Entry entry, Destination destination, Layout layout, Resumption resumption) {
    this.run = run;
    this.journal = run.lease().journal();
    this.entry = entry;
    this.stage = entry.stage;
    this.destination = destination;
    this.output = destination.path();
    this.resumption = resumption;
    this.protocol = new TaskProtocol(output, layout);
  }

  /** The columns at the given positions are left out of the checksum of the rows. */
  List<Winner<Manifest>> complete(SparkPlan writeFiles, Set<Integer> generated, WriteFilesSpec spec) throws IOException {
    RDD<WriterCommitMessage> rdd = Tally.under(writeFiles, generated)
        .executeWrite(new WriteFilesSpec(spec.description(), protocol, spec.concurrentOutputWriterSpecFunc()));
    int count = rdd.getNumPartitions();
    Fingerprint fingerprint = resumption.fingerprint(rdd, writeFiles, spec.description());
    if (entry.hasPlan() && !entry.hasPlan(fingerprint.value())) {
      String older = Resumption.fingerprintOfFirstRelease(writeFiles, spec.description());
      fingerprint = entry.hasPlan(older) ? new Fingerprint(older, Set.of()) : fingerprint;
    }
    List<Winner<Manifest>> winners = resume(count, fingerprint);
    resumption.logKept(winners.size(), count);
    for (int round = 0; winners.size() < count; round++) {
      if (round == MAX_ROUNDS) {
        throw new IOException("The write to " + output + " still lacks files after " + round + " rounds. Do the driver "
            + "and the executors see the same file system?");
      }
      runMissing(rdd, winners);
      winners = Winners.intact(stage, destination);
      if (!fingerprint.repeatable() && (winners.size() < count || mixed(rdd, winners))) {
        journal.warn(LOG, "Gavel recomputes all of {}: a part must be redone, and {}", output, fingerprint.why());
        start(count, fingerprint, true);
        winners = List.of();
      }
    }
    return winners;
  }

  /** Opens the stage, and gives the old winners that may be kept. */
  private List<Winner<Manifest>> resume(int count, Fingerprint fingerprint) throws IOException {
    if (entry.hasPlan(fingerprint.value())) {
      start(count, fingerprint, false);
      return Winners.intact(stage, destination);
    }
    if (entry.hasPlan()) {
      journal.warn(LOG, "Gavel recomputes all of {}: {}", output,
          fingerprint.repeatable() ? "its plan, input files, partitioning or settings have changed" : fingerprint.why());
    }
    start(count, fingerprint, true);
    return List.of();
  }

  private void start(int count, Fingerprint fingerprint, boolean reset) {
    CommitContext commitContext = run.newCommitContext(stage);
    entry.start(commitContext.stageAttempt(), count, fingerprint.value(), reset);
    protocol.use(commitContext);
    results.clear();
  }

  private void runMissing(RDD<WriterCommitMessage> rdd, List<Winner<Manifest>> winners) {
    BitSet needed = new BitSet();
    needed.set(0, rdd.getNumPartitions());
    winners.forEach(winner -> needed.clear(winner.partition()));
    int[] partitions = needed.stream().toArray();
    List<WriterCommitMessage>[] collected = JavaRDD.fromRDD(rdd, rdd.elementClassTag()).collectPartitions(partitions);
    for (int i = 0; i < partitions.length; i++) {
      results.put(partitions[i], (WriteTaskResult) collected[i].get(0));
    }
  }

  /**
   * Whether the winners may have read different versions of a recomputed shuffle. Spark guards against that among the
   * results it accepted, but a task of an abandoned stage attempt can win in Gavel without Spark hearing of it.
   */
  private boolean mixed(RDD<?> rdd, List<Winner<Manifest>> winners) throws IOException {
    boolean indeterminate = rdd.outputDeterministicLevel().equals(DeterministicLevel.INDETERMINATE());
    Set<Integer> attempts = new HashSet<>();
    for (Winner<Manifest> winner : winners) {
      int attempt = TaskDetails.of(winner.manifest()).sparkStageAttempt();
      attempts.add(attempt);
      if (!results.get(winner.partition()).commitMsg().obj().equals(attempt) || (indeterminate && attempts.size() > 1)) {
        return true;
      }
    }
    return false;
  }
}
