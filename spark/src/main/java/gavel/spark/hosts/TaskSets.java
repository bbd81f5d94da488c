package gavel.spark.hosts;

import java.util.List;
import java.util.stream.Stream;
import org.apache.spark.scheduler.Pool;
import org.apache.spark.scheduler.Schedulable;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;

/** Lists the scheduler's task sets. Spark's own sorted list leaves out those that have launched all their tasks. */
final class TaskSets {
  private TaskSets() {}

  static List<TaskSetManager> all(TaskSchedulerImpl scheduler) {
    return within(scheduler.rootPool()).toList();
  }

  private static Stream<TaskSetManager> within(Schedulable member) {
    return member instanceof Pool pool ? pool.schedulableQueue().stream().flatMap(TaskSets::within)
        : Stream.of((TaskSetManager) member);
  }
}
