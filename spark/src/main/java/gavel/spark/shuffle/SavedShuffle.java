package gavel.spark.shuffle;

import gavel.spark.plan.Fields;
import gavel.spark.rule.Digest;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Stage;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.stream.Stream;
import org.apache.hadoop.fs.Path;
import org.apache.spark.MapOutputStatistics;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkEnv;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.util.SerializableConfiguration;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The driver's side of a saved shuffle: a Gavel stage with a partition for each map task, and a directory. */
public final class SavedShuffle {
  private static final Logger LOG = LoggerFactory.getLogger(SavedShuffle.class);
  private static final ExecutorService READERS = ThreadUtils.newDaemonCachedThreadPool("gavel-shuffle-adopt", 16, 60);

  /**
   * The sums of all the winners.
   *
   * @param winners a digest of their attempts, which identifies the shuffle's rows
   */
  public record Totals(String winners, long rows, long dataSize) {}

  private final Stage stage;
  private final CommitContext commitContext;
  private final ShuffleDependency<?, ?, ?> shuffle;
  private final MapOutputTrackerMaster tracker = (MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker();
  private SavingWriter writer;

  SavedShuffle(Stage stage, CommitContext commitContext, ShuffleDependency<?, ?, ?> shuffle) {
    this.stage = stage;
    this.commitContext = commitContext;
    this.shuffle = shuffle;
  }

  /** Tells Spark of the winners whose files are sound, discards the others, and gives the number that it kept. */
  int adopt(Path directory, Broadcast<SerializableConfiguration> hadoop, Set<String> unusable, SparkPlan exchange,
      boolean retriesMaySkip) throws IOException {
    List<Winner<MapOutput>> winners = stage.winners(Stage.OPEN, MapOutput.class);
    ShuffleFiles files = new ShuffleFiles(directory, hadoop, shuffle.partitioner().numPartitions(),
        Stream.concat(Stream.of(commitContext.epoch()), winners.stream().map(winner -> winner.attempt().epoch()))
            .distinct().toList());
    files.store().makeDirectories(directory.toUri().getPath());
    writer = new SavingWriter(shuffle, exchange, files, commitContext, retriesMaySkip);
    Fields.set(ShuffleDependency.class, shuffle, "shuffleWriterProcessor", writer);
    // A merged block could hold the rows of an attempt that lost.
    shuffle.setShuffleMergeAllowed(false);

    tracker.registerShuffle(shuffle.shuffleId(), shuffle.rdd().getNumPartitions(), files.reducers());
    List<CompletableFuture<MapStatus>> statuses = winners.stream()
        .map(winner -> CompletableFuture.supplyAsync(() -> statusIfSound(files, winner, unusable), READERS)).toList();
    int kept = 0;
    for (int i = 0; i < winners.size(); i++) {
      MapStatus status = statuses.get(i).join();
      if (status == null) {
        stage.discard(winners.get(i));
      } else {
        tracker.registerMapOutput(shuffle.shuffleId(), winners.get(i).partition(), status);
        kept++;
      }
    }
    if (kept < winners.size()) {
      LOG.warn("Gavel discards {} map outputs in {}: their files are missing or damaged", winners.size() - kept, directory);
    }
    if (kept > 0) {
      // Spark drops the registered outputs of a stage that it takes to be indeterminate, and then runs their tasks.
      writer.expectWinners();
    }
    return kept;
  }

  private static MapStatus statusIfSound(ShuffleFiles files, Winner<MapOutput> winner, Set<String> unusable) {
    try {
      return unusable.contains(files.path(files.mapId(winner.attempt()))) ? null : files.status(winner);
    } catch (UnusableOutput e) {
      LOG.debug("A map output is not adopted", e);
      return null;
    }
  }

  /** Whether it has map tasks, and Spark has the output of each. */
  public boolean isComplete() {
    int tasks = shuffle.rdd().getNumPartitions();
    return tasks > 0 && tracker.getNumAvailableOutputs(shuffle.shuffleId()) == tasks;
  }

  public MapOutputStatistics statistics() {
    return tracker.getStatistics(shuffle);
  }

  /** Call this once Spark has finished the map stage. It sums over all winners, since Spark's sums lack the kept tasks. */
  public Totals finish() throws IOException {
    writer.expectWinners();
    List<Winner<MapOutput>> winners = stage.winners(Stage.OPEN, MapOutput.class);
    if (winners.size() != shuffle.rdd().getNumPartitions()) {
      throw new IOException("Stage " + stage.name() + " of Gavel job " + commitContext.job() + " has lost a commit");
    }
    Digest attempts = new Digest();
    attempts.add(stage.name());
    winners.forEach(winner -> attempts.add(winner.attempt().name()));
    return new Totals(attempts.finish(), winners.stream().mapToLong(winner -> winner.manifest().rows()).sum(),
        winners.stream().mapToLong(winner -> winner.manifest().dataSize()).sum());
  }

  public static boolean isSaved(ShuffleDependency<?, ?, ?> shuffle) {
    return shuffle.shuffleWriterProcessor() instanceof SavingWriter;
  }
}
