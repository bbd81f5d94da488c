package gavel.spark.write;

import gavel.spark.client.Lease;
import gavel.spark.rule.DataFile;
import gavel.spark.rule.Finished;
import gavel.spark.rule.History;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Stage;
import java.io.IOException;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One pass of an application, or of a server's client, through a job's writes. It lasts as long as one lease. */
final class Run {
  private static final Logger LOG = LoggerFactory.getLogger(Run.class);

  private final Lease lease;
  private final Ledger ledger;
  private final Set<String> metBefore;
  private final boolean isResubmission;
  private final AtomicInteger stageAttempts = new AtomicInteger();
  private final ConcurrentHashMap<String, Long> skippedNanos = new ConcurrentHashMap<>();

  /** {@code metBefore} has the tags of the writes that the same application has made or skipped in this process. */
  Run(Lease lease, Set<String> metBefore) throws IOException {
    this.lease = lease;
    this.ledger = new Ledger(lease, this::newCommitContext);
    this.metBefore = metBefore;
    this.isResubmission = !ledger.isEmpty();
    ledger.changeHistory(history ->
        ledger.finished().stream().filter(write -> metBefore.contains(write.tag())).forEach(history::noteEarlierContext));
  }

  Lease lease() {
    return lease;
  }

  /** Whether an earlier run had begun any write, which may have been one that makes a table. */
  boolean isResubmission() {
    return isResubmission;
  }

  Ledger ledger() {
    return ledger;
  }

  void notePublished(Entry entry) {
    metBefore.add(entry.stage.tag());
  }

  void noteSkipped(Finished write) {
    metBefore.add(write.tag());
    skippedNanos.put(write.tag(), System.nanoTime());
  }

  boolean hasSkipped() {
    return !skippedNanos.isEmpty();
  }

  boolean skippedAfter(String tag, long nanos) {
    return skippedNanos.getOrDefault(tag, nanos) - nanos > 0;
  }

  /** The tags of the writes that were skipped after their output had been read, given when each path first was. */
  Set<String> skippedAfterReads(Map<String, Long> firstReadNanos) {
    return !hasSkipped() ? Set.of() : ledger.finished().stream().filter(write -> write.evidence() != null)
        .filter(write -> firstReadNanos.entrySet().stream()
            .anyMatch(read -> skippedAfter(write.tag(), read.getValue()) && write.evidence().target().overlaps(read.getKey())))
        .map(Finished::tag).collect(Collectors.toSet());
  }

  /**
   * Stops a deposed driver before a step that Gavel cannot fence. A driver that is paused just after this check is not stopped.
   */
  void confirmLease() {
    if (!lease.finished()) {
      lease.client().call("RenewJob", lease.request());
    }
  }

  /** A context with a higher stage attempt than any before, which a reset of the stage needs. */
  CommitContext newCommitContext(Stage stage) {
    return new CommitContext(lease.client(), lease.job(), stage.name(), lease.epoch(), stageAttempts.getAndIncrement());
  }

  /** Deletes the stand-ins, so that no reader takes them for real rows, and logs the writes that the run has left out of date. */
  void end(Configuration conf) {
    for (String write : ledger.withHistory(History::leftBehind)) {
      LOG.error("Gavel job {} has finished {} earlier. This run has changed its input or removed its files, and has not "
          + "come to it again", lease.job(), write);
    }
    for (Finished standIn : ledger.withHistory(History::standIns)) {
      try {
        for (DataFile file : new HadoopListing(conf).dataFiles(standIn.evidence().target().scope())) {
          Path path = new Path(file.path());
          if (file.tag().equals(standIn.tag()) && path.getFileSystem(conf).delete(path, false)) {
            LOG.warn("Gavel has deleted {}, which only stood in for output that is lost", path);
          }
        }
      } catch (IOException | RuntimeException e) {
        LOG.error("The rows in {} may be wrong, and Gavel could not delete them", standIn.evidence().target().scope(), e);
      }
    }
  }
}
