package gavel.spark.shuffle;

import java.lang.ref.WeakReference;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.ShuffleBlockBatchId;
import org.apache.spark.storage.ShuffleBlockId;
import org.apache.spark.util.TaskCompletionListener;
import scala.Option;

/** An executor's resolver of shuffle blocks. It serves those that a task needs from saved outputs, and passes on the rest. */
final class SavedBlocks extends IndexShuffleBlockResolver {
  /** By task id and then shuffle id. A task may read in other threads than its own. */
  private static final Map<Long, Map<Integer, ShuffleReads>> READS = new ConcurrentHashMap<>();
  private static WeakReference<SparkEnv> installedIn = new WeakReference<>(null);

  private final IndexShuffleBlockResolver stock;

  private SavedBlocks(SparkEnv env, IndexShuffleBlockResolver stock) {
    super(env.conf(), env.blockManager(), stock.taskIdMapsForShuffle());
    this.stock = stock;
  }

  /** Lets the task read that shuffle's saved outputs, until it ends. */
  static void serve(TaskContext task, int shuffleId, ShuffleFiles files) {
    install(SparkEnv.get());
    READS.computeIfAbsent(task.taskAttemptId(), id -> new ConcurrentHashMap<>()).put(shuffleId, new ShuffleReads(task, files));
    task.addTaskCompletionListener((TaskCompletionListener) done -> READS.remove(done.taskAttemptId()));
  }

  private static synchronized void install(SparkEnv env) {
    if (installedIn.get() != env) {
      SparkLine.replaceResolver(env, new SavedBlocks(env, ((SortShuffleManager) env.shuffleManager()).shuffleBlockResolver()));
      installedIn = new WeakReference<>(env);
    }
  }

  @Override
  public ManagedBuffer getBlockData(BlockId id, Option<String[]> otherExecutorsDirectories) {
    ShuffleBlockBatchId blocks = id instanceof ShuffleBlockId one
        ? new ShuffleBlockBatchId(one.shuffleId(), one.mapId(), one.reduceId(), one.reduceId() + 1)
        : id instanceof ShuffleBlockBatchId batch ? batch : null;
    TaskContext task = TaskContext.get();
    ShuffleReads reads = task == null || blocks == null || otherExecutorsDirectories.isDefined() ? null
        : READS.getOrDefault(task.taskAttemptId(), Map.of()).get(blocks.shuffleId());
    if (reads == null || getIndexFile(blocks.shuffleId(), blocks.mapId(), Option.empty()).exists()) {
      return stock.getBlockData(id, otherExecutorsDirectories);
    }
    return reads.add(blocks);
  }
}
