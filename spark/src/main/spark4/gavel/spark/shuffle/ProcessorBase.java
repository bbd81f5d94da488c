package gavel.spark.shuffle;

import java.util.function.Supplier;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.ShuffleWriteProcessor;
import scala.collection.Iterator;

/** The method of a shuffle's writer whose signature differs between Spark lines. */
abstract class ProcessorBase extends ShuffleWriteProcessor {
  abstract MapStatus write(TaskContext task, Supplier<MapStatus> stock);

  @Override
  public MapStatus write(Iterator<Object> rows, ShuffleDependency<?, ?, ?> shuffle, long mapId, int index, TaskContext task) {
    return write(task, () -> super.write(rows, shuffle, mapId, index, task));
  }
}
