package gavel.spark.hosts;

import gavel.spark.hosts.Host.Bar;
import gavel.spark.plan.Scala;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.ExecutorAllocationClient;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSet;
import org.apache.spark.scheduler.TaskSetManager;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Tuple2;

/**
 * Gets the application another executor when tasks wait and all its executors are blacklisted. Spark and the cluster manager
 * count blacklisted executors like any others, so they would not add one.
 */
final class Replacements {
  private static final Logger LOG = LoggerFactory.getLogger(Replacements.class);

  private final TaskSchedulerImpl scheduler;
  private final View view;
  /**
   * True only on YARN. A standalone Master would start the replacement on the same Worker, and a pod that has drained ends by
   * itself.
   */
  private final boolean mayEndExecutors;
  /** Each host's executors are ended only once. If YARN does not know that it is leaving, replacements may start there too. */
  private final Set<String> emptiedHosts = new HashSet<>();
  private Set<TaskSet> reported = Set.of();

  Replacements(TaskSchedulerImpl scheduler, View view, Policy policy) {
    this.scheduler = scheduler;
    this.view = view;
    this.mayEndExecutors = scheduler.sc().master().equals("yarn") && policy.cleanup();
  }

  void requestIfStalled() {
    Set<TaskSet> stalled = new HashSet<>();
    Map<String, List<String>> idleByHost = new HashMap<>();
    synchronized (scheduler) {
      List<Tuple2<String, String>> executors = Scala.list(scheduler.executorIdToHost());
      if (!executors.isEmpty() && executors.stream().allMatch(one -> view.bar(one._2(), one._1()) == Bar.HARD)) {
        TaskSets.all(scheduler).stream().filter(Replacements::hasWaitingTasks).forEach(set -> stalled.add(set.taskSet()));
        executors.forEach(one -> idleByHost.computeIfAbsent(one._2(), host -> new ArrayList<>()).add(one._1()));
        idleByHost.values().removeIf(ids -> ids.stream().anyMatch(scheduler::isExecutorBusy));
      }
    }
    reportUnschedulable(stalled);
    emptiedHosts.removeIf(host -> !view.gaveNotice(host));
    if (mayEndExecutors && !stalled.isEmpty()) {
      endOnLeavingHosts(idleByHost);
    }
  }

  private static boolean hasWaitingTasks(TaskSetManager set) {
    return !set.isZombie() && set.tasksSuccessful() + set.runningTasks() < set.numTasks();
  }

  /** While a task set is unschedulable, dynamic allocation asks for one more executor than there are. */
  private void reportUnschedulable(Set<TaskSet> stalled) {
    stalled.stream().filter(set -> !reported.contains(set))
        .forEach(set -> scheduler.dagScheduler().unschedulableTaskSetAdded(set.stageId(), set.stageAttemptId()));
    reported.stream().filter(set -> !stalled.contains(set))
        .forEach(set -> scheduler.dagScheduler().unschedulableTaskSetRemoved(set.stageId(), set.stageAttemptId()));
    reported = stalled;
  }

  /**
   * YARN keeps a draining node's containers until its timeout, and replaces only those that have ended. A lost host's executors
   * are spared, since its agent may only have paused, and they may hold what cannot be recomputed.
   */
  private void endOnLeavingHosts(Map<String, List<String>> idleByHost) {
    List<String> ids = new ArrayList<>();
    idleByHost.forEach((host, executors) -> {
      if (view.gaveNotice(host) && emptiedHosts.add(host)) {
        ids.addAll(executors);
      }
    });
    if (!ids.isEmpty() && scheduler.backend() instanceof ExecutorAllocationClient manager) {
      LOG.warn("Tasks are waiting, so Gavel ends the executors {}, whose hosts are leaving. YARN will replace them", ids);
      // The flags: keep the target number of executors, count no failure, and spare an executor that has just got a task.
      manager.killExecutors(Scala.seq(ids), false, false, false);
    }
  }
}
