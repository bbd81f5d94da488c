package gavel.spark.hosts;

import gavel.spark.hosts.Host.Bar;
import gavel.spark.hosts.Host.State;
import gavel.spark.plan.Scala;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.util.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Tuple2;

/** Releases each decommissioning host once no task runs there and none of its map outputs is still to be read. */
final class Drains {
  private static final Logger LOG = LoggerFactory.getLogger(Drains.class);
  /** Any further releases wait for the next round. */
  private static final int RELEASES_IN_A_BATCH = 1000;

  private final TaskSchedulerImpl scheduler;
  private final View view;
  private final Jobs jobs;
  private final Outputs outputs;
  private final Tap tap;
  private final Reporter reporter;
  private final Set<String> own = new HashSet<>();
  /** By host, the id of the last drain whose release Gavel has answered. */
  private final Map<String, Long> released = new HashMap<>();
  private Set<String> doneLastTime = Set.of();

  Drains(TaskSchedulerImpl scheduler, View view, Jobs jobs, Outputs outputs, Tap tap, Reporter reporter) {
    this.scheduler = scheduler;
    this.view = view;
    this.jobs = jobs;
    this.outputs = outputs;
    this.tap = tap;
    this.reporter = reporter;
    own.add(Host.canonical(scheduler.conf().get("spark.driver.host")));
    own.add(Host.canonical(Utils.localHostName()));
    try {
      own.add(Host.canonical(InetAddress.getLocalHost().getHostName()));
    } catch (UnknownHostException e) {
      LOG.debug("The driver's host goes only by the names that Spark has for it", e);
    }
  }

  void releaseDone() {
    List<Host> draining = view.all().stream().filter(host -> host.state() == State.DECOMMISSIONING
        && !host.isAmong(own) && released.getOrDefault(host.name(), 0L) != host.drainId()).toList();
    if (draining.isEmpty()) {
      doneLastTime = Set.of();
      return;
    }
    giveUpDone(draining);
    List<Host> done = draining.stream().filter(view::isGivenUp).limit(RELEASES_IN_A_BATCH).toList();
    reporter.sendAll("releaseHost", done, (host, request) ->
        View.ownWaitOnly(reporter.lease(), request).put("host", host.name()).put("drainId", host.drainId()));
    done.forEach(host -> released.put(host.name(), host.drainId()));
  }

  /**
   * Gives up the hosts that the application is done with. It checks running tasks, then queued completions, then map outputs. A
   * task passes through them in that order, so one that ends meanwhile is seen in at least one.
   */
  private void giveUpDone(List<Host> draining) {
    Set<String> busy = hostsInUse();
    busy.addAll(tap.hostsWithNews());
    outputs.leaveForSavedFiles(draining.stream().flatMap(host -> host.names().stream()).toList());
    List<Host> done = new ArrayList<>(draining);
    done.removeIf(host -> view.isGivenUp(host) || host.isAmong(busy));
    if (!done.isEmpty()) {
      Set<String> toBeRead = hostsStillToBeRead();
      done.removeIf(host -> host.isAmong(toBeRead));
    }
    // A host must be done in two rounds in a row, because no check sees the event that the DAGScheduler is handling.
    List<Host> doneTwice = done.stream().filter(host -> doneLastTime.contains(host.name())).toList();
    doneLastTime = done.stream().map(Host::name).collect(Collectors.toSet());
    if (!doneTwice.isEmpty()) {
      giveUpUnlessInUse(doneTwice);
    }
  }

  /** Spark launches tasks under the scheduler's lock, so this sees a task that starts just as the drain begins. */
  private void giveUpUnlessInUse(List<Host> hosts) {
    List<Host> idle;
    synchronized (scheduler) {
      Set<String> busy = hostsInUse();
      busy.addAll(hostsWithUnfetchedResults());
      idle = hosts.stream().filter(host -> !host.isAmong(busy)).toList();
      idle.forEach(view::giveUp);
    }
    idle.forEach(host -> LOG.info("Releasing {}: this application is done there", host.name()));
  }

  /** The hosts where an executor runs a task, or may be given one. */
  private Set<String> hostsInUse() {
    Set<String> hosts = new HashSet<>();
    synchronized (scheduler) {
      for (Tuple2<String, String> executor : Scala.list(scheduler.executorIdToHost())) {
        if (scheduler.sc().isLocal() || scheduler.isExecutorBusy(executor._1())
            || view.bar(executor._2(), executor._1()) != Bar.HARD) {
          hosts.add(Host.canonical(executor._2()));
        }
      }
    }
    return hosts;
  }

  private Set<String> hostsStillToBeRead() {
    Set<Integer> needed = jobs.neededShuffles();
    return outputs.locate().entrySet().stream().filter(host -> !Collections.disjoint(host.getValue(), needed))
        .map(host -> Host.canonical(host.getKey())).collect(Collectors.toSet());
  }

  /** An executor is idle as soon as its task ends, though a large result has yet to be fetched from it. */
  private Set<String> hostsWithUnfetchedResults() {
    return TaskSets.all(scheduler).stream().flatMap(set -> Scala.list(set.taskInfos().valuesIterator()).stream())
        .filter(task -> !task.finished()).map(task -> Host.canonical(task.host())).collect(Collectors.toSet());
  }
}
