package gavel.spark.write;

import gavel.spark.client.Journal;
import gavel.spark.plan.Scope;
import gavel.spark.publish.Destination;
import gavel.spark.publish.Layout;
import gavel.spark.publish.Owner;
import gavel.spark.publish.Plan;
import gavel.spark.publish.Publisher;
import gavel.spark.publish.Turns;
import gavel.spark.resume.Draws;
import gavel.spark.resume.Resumption;
import gavel.spark.rule.Computed;
import gavel.spark.rule.Decision;
import gavel.spark.rule.Evidence;
import gavel.spark.rule.Finished;
import gavel.spark.rule.Query.Part;
import gavel.spark.rule.Verdict;
import gavel.spark.rule.Verdict.Action;
import gavel.spark.rule.Write;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.trees.TreeNodeTag;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.command.CommandUtils;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.WriteFilesSpec;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Function0;

/** One DataFrame write on the driver. It asks for a {@link Decision} before its tasks and after, and carries that out. */
final class FileWrite {
  private static final Logger LOG = LoggerFactory.getLogger(FileWrite.class);
  private static final Scope<FileWrite> RUNNING = new Scope<>("spark.gavel.internal.fileWrite");
  /** Where newer Sparks put the drop of a table that is to be replaced. */
  private static final TreeNodeTag<Function0<?>> BEFORE_WRITE = new TreeNodeTag<>("before_write_job");

  private final InsertIntoHadoopFsRelationCommand insert;
  private final SparkSession session;
  private final PlannedWrite planned;
  private final SessionJob job;
  private final Ledger ledger;
  private final Journal journal;
  private final Output output;
  private final Destination destination;
  private final Variation variation;
  private final Observations observations;
  private final Write write;
  private final HadoopListing listing;
  private Entry entry;
  private Resumption resumption;
  /** The position of the output's log when the save mode let this write begin, or null if the mode was not asked. */
  private Long admittedAt;
  /** The write's step in the history. Null until the verdict is final. */
  private Integer step;

  /** {@code node} is Gavel's node above the plan of Spark's own command. */
  FileWrite(SparkSession session, InsertIntoHadoopFsRelationCommand insert, Output output, Draws draws, Command node)
      throws IOException {
    this.session = session;
    this.insert = insert;
    this.output = output;
    destination = output.destination();
    LogicalPlan query = ((InsertIntoHadoopFsRelationCommand) draws.analyzed()).query();
    job = SessionJob.of(session);
    ledger = job.run().ledger();
    journal = job.run().lease().journal();
    listing = new HadoopListing(output.hadoop());
    variation = new Variation(query);
    observations = new Observations(query);
    Sources sources = new Sources(session, query, node.child());
    QueryDigest digest = new QueryDigest(insert, query, session.sessionState().conf());
    Set<Long> caches = sources.cachesWith(variation);
    write = new Write(job.session(), Ledger.place(output.path()), output.target(),
        digest.query(caches, job.run().lease().finished()), sources.roots(), sources.files(),
        sources.reads(job.run()), digest.samples() || !caches.isEmpty());
    planned = new PlannedWrite(session, write, output.path(), draws, node);
  }

  /** The write whose command this thread runs, or null. */
  static FileWrite running() {
    return RUNNING.current();
  }

  void run() throws IOException {
    journal.writeBegan(output.path().toString());
    try {
      decideAndRun();
      journal.writeEnded(null);
    } catch (Exception e) { // Spark throws checked exceptions without declaring them.
      journal.writeEnded("the write to " + output.path() + " failed: " + e);
      throw e;
    }
  }

  private void decideAndRun() throws IOException {
    ledger.recover(output.hadoop());
    // Finish any interrupted publish before anything depends on the output's content.
    long logPosition = new Turns(destination).finishLast();
    ledger.sweepAbandoned(destination);
    boolean succeeded = false;
    try {
      // A finished job starts no stage, so it has no rows to compare.
      Verdict verdict = decide(job.run().lease().finished() ? Computed.UNKNOWN : null);
      if (verdict.action() != Action.SKIP) {
        runCommand(logPosition);
      } else {
        skip(verdict);
        report(verdict.earlier());
      }
      succeeded = true;
    } finally {
      planned.draws().useSeeds();
      if (!succeeded) {
        release();
      }
    }
  }

  /** Throws if the verdict is to stop. */
  private Verdict decide(Computed computed) {
    return ledger.withHistory(history -> {
      Verdict verdict = Decision.decide(write, computed, history, listing, job.choices());
      if (verdict.action() == Action.STOP) {
        throw new Stop("Gavel job " + job.run().lease().job() + " stops before the write to " + write.target().scope() + ": "
            + verdict.reason());
      }
      if (computed != null || verdict.action() == Action.SKIP) {
        step = history.reach(write, verdict);
      }
      return verdict;
    });
  }

  private void runCommand(long logPosition) throws IOException {
    boolean isNew = !job.hasCandidates(output.path(), write.target());
    if (isNew && output.refusesNewWrite()) {
      output.failUnlessIgnored();
      return;
    }
    if (!isNew && output.reachesElsewhere()) {
      throw new Stop("Gavel job " + job.run().lease().job() + " cannot repeat its write to " + output.path() + ", which is now "
          + "a link or has a partition in another location. Undo that, or remove the job's files there and use a new job name");
    }
    entry = ledger.reserveUnfinished(output.path(), write.likeness(), isNew);
    admittedAt = isNew ? logPosition : null;
    destination.probe(layout());
    if (!entry.started()) {
      // Start the stage now, so that the next driver finds the same entry even if this one dies in a shuffle.
      entry.start(job.run().newCommitContext(entry.stage).stageAttempt(), 0, Entry.NO_PLAN, true);
    }
    try (Resumption current = new Resumption(session, planned, entry.parts)) {
      resumption = current;
      RUNNING.run(this, current::run);
    } catch (Exception e) { // Spark throws checked exceptions without declaring them.
      new Publisher(entry.stage, destination).sweepIfStopped(e);
      throw e;
    } finally {
      ledger.removeLeftovers(entry, session.sessionState().newHadoopConf());
    }
  }

  private Layout layout() {
    return Layout.of(output.path(), entry.stage.tag());
  }

  /** Called from within Spark's command. Computes what is not committed, and publishes it if the verdict still is to run. */
  void write(SparkPlan writeFiles, WriteFilesSpec spec) throws IOException {
    Layout layout = layout();
    destination.open(layout);
    Owner.recordStaging(entry.stage, destination);
    Set<Integer> generated = variation.generatedColumns();
    Tasks tasks = new Tasks(job.run(), entry, destination, layout, resumption);
    Staged staged = Staged.of(tasks.complete(writeFiles, generated, spec), layout, generated.isEmpty());
    Metrics metrics = new Metrics(partitionCount(staged), observations.take(writeFiles));
    metrics.set(spec, staged);

    long logPosition = new Turns(destination).finishLast();
    // Another job may have made the output meanwhile.
    if (admittedAt != null && logPosition != admittedAt && output.refusesNewWrite()) {
      discard(layout);
      output.failUnlessIgnored();
      return;
    }
    // This fingerprint is needed only to compare with records of format 1.
    String fingerprint = ledger.finished().stream().allMatch(earlier -> earlier.evidence() != null) ? ""
        : Resumption.fingerprintOfFirstRelease(writeFiles, spec.description());
    Verdict verdict;
    try {
      verdict = decide(new Computed(staged.rows(),
          Output.directories(staged.files()).stream().map(output::uri).collect(Collectors.toSet()), fingerprint));
    } catch (Stop stop) {
      discard(layout);
      throw stop;
    }
    if (verdict.action() == Action.SKIP) {
      discard(layout);
      skip(verdict);
    } else {
      publish(verdict, layout, staged, metrics, logPosition);
    }
  }

  private void discard(Layout layout) {
    ledger.abandon(entry);
    destination.sweep(layout);
  }

  private int partitionCount(Staged staged) {
    return insert.partitionColumns().isEmpty() ? 0 : Output.directories(staged.files()).size();
  }

  private void publish(Verdict verdict, Layout layout, Staged staged, Metrics metrics, long logPosition) throws IOException {
    Finished earlier = verdict.earlier();
    if (!verdict.reason().isEmpty()) {
      journal.warn(LOG, "Gavel {} write to {}: {}", earlier == null ? "runs the" : "repeats the finished", output.path(),
          verdict.reason());
    }
    List<String> removals = output.removals(layout, staged,
        ledger.withHistory(history -> history.tagsReplacedBy(verdict)));
    List<String> removedData = removals.stream().filter(Layout::isData).toList();
    Map<Integer, Long> replaced = ledger.withHistory(history -> history.countOwn(removedData));
    Evidence evidence = new Evidence(write.session(), step, verdict.role(), write.target(),
        metrics.observed() == null ? write.query().toBeComputed() : write.query(),
        ledger.withHistory(history -> history.inputsOf(write)), staged.rows(), staged.bytes(),
        storeMillis(layout),
        removedData.size() - replaced.values().stream().mapToLong(Long::longValue).sum());
    int repeats = earlier == null ? Finished.NONE : earlier.number();
    Plan plan = new Receipt(staged.files().size(), replaced, repeats, evidence, metrics)
        .plan(output.path(), logPosition, output.changedBy(staged.files()), removals, output.hadoop());
    new Publisher(entry.stage, destination).checkWay(plan);
    dropReplacedTable(earlier);
    // After a table's drop the winners are checked again: S3A can be set to abort the uploads under a directory that it deletes.
    ledger.publish(entry, plan, destination, output.newTable() == null);
    job.run().notePublished(entry);
    output.addPartitions(staged.files());
    output.dropEmptiedPartitions(removedData);
  }

  /** The time by the clock that stamps the output's files. */
  private long storeMillis(Layout layout) throws IOException {
    String stamp = layout.staging() + "/complete";
    output.store().write(stamp, new byte[0]);
    return output.path().getFileSystem(output.hadoop()).getFileStatus(new Path(null, null, stamp)).getModificationTime();
  }

  /** Called as late as possible, since it deletes the table's files. The lease is confirmed first, to stop a deposed driver. */
  private void dropReplacedTable(Finished earlier) {
    if (output.newTable() == null) {
      return;
    }
    job.run().confirmLease();
    insert.getTagValue(BEFORE_WRITE).foreach(Function0::apply);
    output.newTable().dropIfReplaced(earlier != null && earlier.evidence() != null
        && write.query().differences(earlier.evidence().query()).stream().anyMatch(Part::changesFiles));
  }

  private void skip(Verdict verdict) throws IOException {
    Finished earlier = verdict.earlier();
    journal.warn(LOG, "Gavel skips the write to {}, which job {} has already finished: {}", output.path(),
        job.run().lease().job(), verdict.reason());
    // The last driver may have died before it swept, or before it told the catalog.
    Layout layout = Layout.of(output.path(), earlier.tag());
    destination.sweep(layout);
    output.addPublishedPartitions(layout);
    if (ledger.entry(earlier).publishedHere) {
      output.dropEmptiedPartitions(List.of());
    }
    job.run().noteSkipped(earlier);
  }

  /** Does for a skipped write what Spark's command does after every write: posts metrics, and refreshes caches and statistics. */
  private void report(Finished earlier) {
    Receipt receipt = ledger.entry(earlier).receipt;
    if (receipt.metrics() != null) {
      receipt.metrics().post(planned.plan(), receipt);
    }
    boolean sameObservations = receipt.metrics() != null
        && !write.query().differences(earlier.evidence().query()).contains(Part.OPERATORS);
    observations.replay(sameObservations ? receipt.metrics().observed() : null, planned.plan());
    insert.fileIndex().foreach(index -> {
      index.refresh();
      return null;
    });
    session.catalog().refreshByPath(output.path().toString());
    if (insert.catalogTable().isDefined()) {
      CommandUtils.updateTableStats(planned.plan().session(), insert.catalogTable().get());
    }
  }

  private void release() {
    if (entry != null) {
      ledger.release(entry);
    }
    if (step != null) {
      ledger.changeHistory(history -> history.leave(step));
    }
  }
}
