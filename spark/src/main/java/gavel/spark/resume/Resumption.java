package gavel.spark.resume;

import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.shuffle.UnusableOutput;
import gavel.spark.stage.Parts;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.hadoop.fs.Path;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.datasources.WriteJobDescription;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.event.Level;

/** Runs a write's plan so that it keeps what earlier drivers finished, and so that a later one can do the same. */
public final class Resumption implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Resumption.class);

  /** What resuming needs to know of a write. */
  public interface Write {
    Path output();

    /** A digest that is the same for each driver's attempt at the write. */
    String likeness();

    /** A digest of all that it reads, or null if some of that has no version. */
    String input();

    Draws draws();

    SparkPlan plan();

    /** Plans the write again with its current draws. Returns false, and keeps the old plan, if the new one reads other files. */
    boolean planAgain();

    void execute();
  }

  private final SparkSession session;
  private final Write write;
  private final Parts parts;
  private final Notes notes;
  private final Set<String> obstacles = new HashSet<>();
  private final Path shuffleDir;
  private volatile Execution execution;

  public Resumption(SparkSession session, Write write, Parts parts) throws IOException {
    this.session = session;
    this.write = write;
    this.parts = parts;
    this.shuffleDir = ShuffleDirectory.root(session, write.output());
    this.notes = new Notes(parts);
  }

  /**
   * If a saved output is unusable, the write runs again and recomputes it.
   * After a second such failure, it runs once more without saved shuffles.
   */
  public void run() {
    String input = write.draws().isReplayable() ? write.input() : null;
    Set<String> found = write.draws().obstacles(input != null);
    replayDraws(input);
    Obstacles inPlan = new Obstacles(session, write.plan(), shuffleDir != null);
    found.addAll(inPlan.find());
    report(found);

    boolean saves = inPlan.allowsSaving();
    Set<String> unusable = Set.of();
    while (true) {
      try {
        execute(saves ? new ShuffleDirectory(session.sparkContext(), parts, shuffleDir,
            session.sessionState().newHadoopConf(), unusable) : null);
        return;
      } catch (Exception failure) {
        Set<String> files = saves ? UnusableOutput.filesBehind(failure) : Set.of();
        if (files.isEmpty() || !write.planAgain()) {
          throw failure;
        }
        saves = unusable.isEmpty();
        unusable = files;
        LOG.warn("Gavel could not use the saved map outputs {}. It runs the write to {} again, {}", files, write.output(),
            saves ? "with what it can keep"
                : "and saves no shuffle. Do the driver and the executors share " + shuffleDir + ", with room to spare?");
      }
    }
  }

  private void replayDraws(String input) {
    Draws draws = write.draws();
    // The name covers the input, since an old clock could filter out rows that have arrived since.
    String name = "draws " + write.likeness() + " " + input;
    draws.settle(notes.get(name), parts.epoch());
    if (draws.needsNewPlan() && !write.planAgain()) {
      // The old clock selects other partitions, so use the real time. The seeds stay, since they are now fixed for every query.
      draws.settle(null, parts.epoch());
      if (draws.needsNewPlan() && !write.planAgain()) {
        throw new IllegalStateException("The input of the write to " + write.output() + " changed as it began. Run it again");
      }
    }
    if (draws.oldClock() != null) {
      LOG.warn("Gavel continues the write to {} with the clock that it began with: {}", write.output(), draws.oldClock());
    }
    if (input != null) {
      notes.put(name, draws.note(parts.epoch()));
    }
  }

  private void execute(ShuffleDirectory shuffles) {
    try (Execution current = new Execution(session, write.plan(), notes, write.likeness(), shuffles, this::report)) {
      execution = current;
      current.run(write::execute);
    }
  }

  /** Logs the obstacles that are new: as a warning if the user has asked for saved shuffles, and otherwise at INFO. */
  private synchronized void report(Set<String> found) {
    List<String> fresh = found.stream().filter(obstacles::add).toList();
    if (!fresh.isEmpty()) {
      LOG.atLevel(shuffleDir == null ? Level.INFO : Level.WARN).log(
          "Gavel could not resume all of the write to {} if it were interrupted: {}", write.output(), String.join("; ", fresh));
    }
  }

  /** The fingerprint of the write's last stage, whose RDD is given. */
  public Fingerprint fingerprint(RDD<?> rdd, SparkPlan writeFiles, WriteJobDescription description) {
    Fingerprint fingerprint = execution.fingerprints().ofWrite(rdd, writeFiles, description);
    report(fingerprint.obstacles());
    return fingerprint;
  }

  public static String fingerprintOfFirstRelease(SparkPlan writeFiles, WriteJobDescription description) {
    return Fingerprints.ofFirstRelease(writeFiles, description);
  }

  /** Says what was kept, if anything was. */
  public void logKept(int partitions, int of) {
    ShuffleDirectory shuffles = execution.shuffles();
    if (partitions > 0 || shuffles != null && shuffles.keptTasks() > 0) {
      parts.journal().warn(LOG, "Gavel resumes the write to {}: {} of {} partitions are already committed{}", write.output(),
          partitions, of,
          shuffles == null ? "" : ", and " + shuffles.keptTasks() + " of " + shuffles.tasks() + " map tasks were kept");
    }
  }

  @Override
  public void close() {
    notes.close();
  }
}
