package gavel.spark.shuffle;

import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Stage.Winner;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.ObjectInputStream;
import java.io.SequenceInputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.util.function.Supplier;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriteProcessor;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.metric.SQLMetric;
import scala.Option;

/**
 * A map task's side of a saved shuffle. Spark writes the output locally, and this copies and commits it. Every attempt
 * reports the winner's output, so all readers see the same rows however often a task runs.
 */
final class SavingWriter extends ProcessorBase {
  private final ShuffleWriteProcessor stock;
  private final int shuffleId;
  private final ShuffleFiles files;
  private final CommitContext commitContext;
  private final SQLMetric rows;
  private final SQLMetric dataSize;
  private final boolean retriesMaySkip;
  private volatile boolean hasWinners;

  /** {@code retriesMaySkip} is false if Spark needs more from a retry than its rows, such as what it adds to an accumulator. */
  SavingWriter(ShuffleDependency<?, ?, ?> shuffle, SparkPlan exchange, ShuffleFiles files, CommitContext commitContext,
      boolean retriesMaySkip) {
    this.stock = shuffle.shuffleWriterProcessor();
    this.shuffleId = shuffle.shuffleId();
    this.files = files;
    this.commitContext = commitContext;
    this.rows = exchange.longMetric("shuffleRecordsWritten");
    this.dataSize = exchange.longMetric("dataSize");
    this.retriesMaySkip = retriesMaySkip;
  }

  /** Makes the tasks of stages that are submitted from now on look for a winner first. */
  void expectWinners() {
    hasWinners = true;
  }

  /** The tasks that read the shuffle get a copy of this too, as a part of their RDD's dependency. */
  private void readObject(ObjectInputStream in) throws IOException, ClassNotFoundException {
    in.defaultReadObject();
    if (TaskContext.get() != null) {
      SavedBlocks.serve(TaskContext.get(), shuffleId, files);
    }
  }

  @Override
  public ShuffleWriteMetricsReporter createMetricsReporter(TaskContext task) {
    return stock.createMetricsReporter(task);
  }

  @Override
  MapStatus write(TaskContext task, Supplier<MapStatus> writeLocally) {
    try {
      boolean retry = task.attemptNumber() > 0 || task.stageAttemptNumber() > 0;
      Winner<MapOutput> winner = hasWinners || retry && retriesMaySkip ? commitContext.findWinner(MapOutput.class) : null;
      if (winner != null) {
        return files.status(winner);
      }
      MapStatus local = writeLocally.get();
      winner = commitContext.commit(new MapOutput(save(local.mapId()), Math.max(0, rows.value()), Math.max(0, dataSize.value()),
          SparkLine.checksum(local)), MapOutput.class);
      return winner.attempt().equals(commitContext.attempt()) ? local : files.status(winner);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private long save(long mapId) {
    IndexShuffleBlockResolver local = ((SortShuffleManager) SparkEnv.get().shuffleManager()).shuffleBlockResolver();
    File data = local.getDataFile(shuffleId, mapId);
    try (InputStream index = Files.newInputStream(local.getIndexFile(shuffleId, mapId, Option.empty()).toPath());
        InputStream blocks = data.exists() ? Files.newInputStream(data.toPath()) : InputStream.nullInputStream()) {
      return new CheckedFile(files.store(), files.path(mapId)).write(new SequenceInputStream(index, blocks));
    } catch (IOException e) {
      throw new UnusableOutput(files.path(mapId), e);
    }
  }
}
