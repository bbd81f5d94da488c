package gavel.spark.hosts;

import gavel.spark.hosts.Host.Bar;
import gavel.spark.hosts.Host.State;
import gavel.spark.plan.Scala;
import gavel.spark.shuffle.ShuffleDirectory;
import java.time.Instant;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.scheduler.CompletionEvent;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;
import scala.Tuple2;
import scala.collection.Iterator;

/** Knows where map outputs are, and unregisters those of hosts that have gone or are about to. */
final class Outputs {
  private static final Logger LOG = LoggerFactory.getLogger(Outputs.class);

  private final TaskSchedulerImpl scheduler;
  private final MapOutputTrackerMaster tracker;
  private final View view;
  private final Policy policy;
  /** False if a remote shuffle service keeps the outputs, whatever host Spark lists them under. */
  private final boolean onHosts;
  /** The hosts that are gone or on short notice, whose outputs are discarded. */
  private final Set<String> doomed = ConcurrentHashMap.newKeySet();
  private final Set<Integer> noticedShuffles = ConcurrentHashMap.newKeySet();

  Outputs(TaskSchedulerImpl scheduler, View view, Policy policy) {
    this.scheduler = scheduler;
    this.tracker = scheduler.mapOutputTracker();
    this.view = view;
    this.policy = policy;
    this.onHosts = !scheduler.sc().isLocal() && !scheduler.sc().shuffleDriverComponents().supportsReliableStorage();
  }

  /** Redirects the readers of these hosts' saved outputs to the saved files, so that the hosts are not needed for them. */
  void leaveForSavedFiles(Collection<String> hosts) {
    Set<String> names = hosts.stream().map(Host::canonical).collect(Collectors.toSet());
    Set<String> moved = new TreeSet<>();
    Iterator<Tuple2<Object, ShuffleStatus>> all = tracker.shuffleStatuses().iterator();
    while (onHosts && all.hasNext()) {
      Tuple2<Object, ShuffleStatus> shuffle = all.next();
      for (MapStatus output : ShuffleDirectory.isSaved((Integer) shuffle._1())
          ? shuffle._2().withMapStatuses(MapStatus[]::clone) : new MapStatus[0]) {
        if (output != null && !output.location().equals(ShuffleDirectory.LOCATION)
            && names.contains(Host.canonical(output.location().host()))) {
          moved.add(output.location().host());
          shuffle._2().updateMapOutput(output.mapId(), ShuffleDirectory.LOCATION);
        }
      }
    }
    if (!moved.isEmpty()) {
      LOG.info("The saved map outputs of {} are now read from their files", String.join(", ", moved));
      refreshExecutors();
    }
  }

  /**
   * Makes executors look up output locations again. An executor drops its cached locations when it gets a task with a newer epoch
   * of Spark's MapOutputTracker. A task is given that epoch when its stage starts, so waiting tasks are updated here.
   */
  private void refreshExecutors() {
    tracker.incrementEpoch();
    synchronized (scheduler) {
      for (TaskSetManager set : Scala.list(scheduler.rootPool().getSortedTaskSetQueue())) {
        for (int i = 0; i < set.tasks().length; i++) {
          if (set.copiesRunning()[i] == 0 && !set.successful()[i]) {
            set.tasks()[i].epoch_$eq(tracker.getEpoch());
          }
        }
      }
    }
  }

  /** The shuffles that have an output on each host, by Spark's spelling of its name. */
  Map<String, Set<Integer>> locate() {
    Map<String, Set<Integer>> shuffles = new HashMap<>();
    Iterator<Tuple2<Object, ShuffleStatus>> all = tracker.shuffleStatuses().iterator();
    while (onHosts && all.hasNext()) {
      Tuple2<Object, ShuffleStatus> shuffle = all.next();
      for (MapStatus output : shuffle._2().withMapStatuses(MapStatus[]::clone)) {
        if (output != null) {
          shuffles.computeIfAbsent(output.location().host(), host -> new HashSet<>()).add((Integer) shuffle._1());
        }
      }
    }
    return shuffles;
  }

  /** Whether the shuffle has had an output on a host that gave notice. */
  boolean metNotice(int shuffle) {
    return noticedShuffles.contains(shuffle);
  }

  void hostsChanged(List<View.Change> changes) {
    if (changes.isEmpty()) {
      return;
    }
    Set<String> discarded = new HashSet<>();
    for (View.Change change : changes) {
      Host host = change.after();
      boolean doom = host.gone() || bringsShortNotice(change);
      if (doom) {
        doomed.add(host.name());
      } else if (host.state() == State.ACTIVE || host.drainId() != change.before().drainId()) {
        doomed.remove(host.name());
      }
      // A new generation also reveals a reboot, or a host that left and returned between two polls.
      boolean newGeneration = host.generation() != change.before().generation();
      if (doom || newGeneration) {
        discarded.addAll(host.names());
      }
      if (newGeneration) {
        discarded.addAll(change.before().names()); // Its address may already have passed to another host.
      }
    }
    noticedShuffles.removeIf(shuffle -> !tracker.containsShuffle(shuffle));
    Set<String> withOutputs = new HashSet<>();
    locate().forEach((host, shuffles) -> {
      if (view.gaveNotice(host)) {
        noticedShuffles.addAll(shuffles);
      }
      if (policy.cleanup() && discarded.contains(Host.canonical(host))) {
        LOG.info("Unregistering the map outputs on {}, which is {}", host, view.named(host).stream().map(Host::state).toList());
        withOutputs.add(host);
      }
    });
    if (!withOutputs.isEmpty()) {
      discard(withOutputs);
    }
  }

  private boolean bringsShortNotice(View.Change change) {
    Instant deadline = change.after().deadline();
    return deadline != null && !Objects.equals(deadline, change.before().deadline())
        && !deadline.isAfter(Instant.now().plus(policy.threshold()));
  }

  /** Handles the output of a task that was already running when its host gave notice or went. */
  void taskEnded(CompletionEvent end) {
    if (!onHosts || !(end.result() instanceof MapStatus output)) {
      return;
    }
    String host = output.location().host();
    if (view.gaveNotice(host)) {
      Option<TaskSetManager> set =
          scheduler.taskSetManagerForAttempt(end.task().stageId(), end.task().stageAttemptId());
      if (set.isDefined() && set.get().taskSet().shuffleId().isDefined()) {
        noticedShuffles.add((Integer) set.get().taskSet().shuffleId().get());
      }
    }
    boolean isDoomed = view.named(host).stream().map(Host::name).anyMatch(doomed::contains);
    // Without a hard bar the task could run there again and be discarded again, for ever.
    if (policy.cleanup() && isDoomed && view.bar(host, Host.WHOLE) == Bar.HARD) {
      discard(Set.of(host));
    }
  }

  /**
   * Unregisters outputs by host. Unlike Spark's handling of a lost executor, that covers the external shuffle service and
   * executors that left long ago.
   */
  void discard(Set<String> hosts) {
    leaveForSavedFiles(hosts);
    hosts.forEach(host -> scheduler.dagScheduler().workerRemoved("gavel", host, "Gavel says that it is leaving or has left"));
  }
}
