package gavel.spark.shuffle;

import gavel.spark.stage.Attempt;
import gavel.spark.stage.Stage.Winner;
import gavel.spark.store.Store;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.FallbackStorage$;
import org.apache.spark.util.SerializableConfiguration;

/**
 * The saved outputs of one shuffle: a {@link CheckedFile} for each attempt, with Spark's index file and then its data file.
 *
 * <p>Spark knows an output by its map id, which is the task's id. Those restart with each driver, so the id of an earlier
 * driver's output also has the position of its epoch.
 *
 * @param hadoop null for the local file system
 * @param epochs this driver's, then those of the outputs that it has adopted
 */
record ShuffleFiles(Path directory, Broadcast<SerializableConfiguration> hadoop, int reducers, List<Long> epochs)
    implements Serializable {
  /** Spark reads a block at this address through the reader's own resolver. */
  static final BlockManagerId LOCATION = FallbackStorage$.MODULE$.FALLBACK_BLOCK_MANAGER_ID();
  private static final int TASK_ID_BITS = 40;

  long mapId(Attempt attempt) {
    int position = epochs.indexOf(attempt.epoch());
    if (position < 0) {
      throw new IllegalStateException("This driver was fenced: another has committed to " + directory);
    }
    return (long) position << TASK_ID_BITS | attempt.number();
  }

  String path(long mapId) {
    return directory.toUri().getPath() + "/" + epochs.get((int) (mapId >>> TASK_ID_BITS)) + "-"
        + (mapId & (1L << TASK_ID_BITS) - 1);
  }

  Store store() throws IOException {
    return Store.of(directory, hadoop == null ? null : hadoop.value().value());
  }

  long indexBytes() {
    return (reducers + 1L) * Long.BYTES;
  }

  /** With exact lengths, so that adaptive execution coalesces and splits partitions as it did before. */
  MapStatus status(Winner<MapOutput> winner) {
    long mapId = mapId(winner.attempt());
    try {
      CheckedFile file = new CheckedFile(store(), path(mapId));
      if (store().size(path(mapId)) != winner.manifest().fileSize()) {
        throw new IOException("it is missing, or has another size");
      }
      try (Store.Reader reader = file.open()) {
        LongBuffer offsets = ByteBuffer.wrap(file.read(reader, 0, (int) indexBytes())).asLongBuffer();
        long[] lengths = new long[reducers];
        Arrays.setAll(lengths, i -> offsets.get(i + 1) - offsets.get(i));
        return SparkLine.status(LOCATION, lengths, mapId, winner.manifest().checksum());
      }
    } catch (IOException e) {
      throw new UnusableOutput(path(mapId), e);
    }
  }
}
