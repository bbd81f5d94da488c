package gavel.spark.shuffle;

import java.util.function.Supplier;
import org.apache.spark.Partition;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.ShuffleWriteProcessor;

/** The method of a shuffle's writer whose signature differs between Spark lines. */
abstract class ProcessorBase extends ShuffleWriteProcessor {
  abstract MapStatus write(TaskContext task, Supplier<MapStatus> stock);

  @Override
  public MapStatus write(RDD<?> rows, ShuffleDependency<?, ?, ?> shuffle, long mapId, TaskContext task, Partition partition) {
    return write(task, () -> super.write(rows, shuffle, mapId, task, partition));
  }
}
