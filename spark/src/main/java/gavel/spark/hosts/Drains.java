package gavel.spark.hosts;

import gavel.spark.hosts.Host.Bar;
import gavel.spark.hosts.Host.State;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.scheduler.TaskInfo;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.util.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Tuple2;
import scala.collection.Iterator;

/** Releases each decommissioning host once no task runs there and none of its map outputs is still to be read. */
final class Drains {
  private static final Logger LOG = LoggerFactory.getLogger(Drains.class);

  private final TaskSchedulerImpl scheduler;
  private final View view;
  private final Jobs jobs;
  private final Outputs outputs;
  private final Tap tap;
  private final Reporter reporter;
  private final Set<String> own = new HashSet<>();
  /** The last drain of each host whose release Gavel has answered. */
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
        && !own.contains(host.name()) && released.getOrDefault(host.name(), 0L) != host.drainId()).toList();
    giveUpDone(draining);
    for (Host host : draining) {
      if (view.isGivenUp(host)) {
        reporter.send("ReleaseHost", request -> request.put("host", host.name()).put("drainId", host.drainId()));
        released.put(host.name(), host.drainId());
      }
    }
  }

  /** Looks in the order in which a task becomes an output, so that one on its way is seen as one or the other. */
  private void giveUpDone(List<Host> draining) {
    Set<String> done = new HashSet<>();
    for (Host host : draining) {
      if (!view.isGivenUp(host) && !inUse(host) && !tap.hasNewsFrom(host.name())) {
        done.add(host.name());
      }
      outputs.leaveForSavedFiles(host.name());
    }
    if (!done.isEmpty()) {
      Set<Integer> needed = jobs.neededShuffles();
      outputs.locate().forEach((host, shuffles) -> {
        if (!Collections.disjoint(shuffles, needed)) {
          done.remove(Host.canonical(host));
        }
      });
    }
    for (Host host : draining) {
      // Twice in a row, because the event that the DAGScheduler is handling shows nowhere.
      if (done.contains(host.name()) && doneLastTime.contains(host.name())) {
        // Tasks are launched under this lock, so one that starts just as the drain begins is waited for.
        synchronized (scheduler) {
          if (!inUse(host) && !hasUnfetchedResult(host)) {
            LOG.info("Releasing {}: this application is done there", host.name());
            view.giveUp(host);
          }
        }
      }
    }
    doneLastTime = done;
  }

  /** Whether an executor there runs a task, or may be given one. */
  private boolean inUse(Host host) {
    synchronized (scheduler) {
      for (Iterator<Tuple2<String, String>> all = scheduler.executorIdToHost().iterator(); all.hasNext(); ) {
        Tuple2<String, String> executor = all.next();
        if (Host.canonical(executor._2()).equals(host.name()) && (scheduler.sc().isLocal()
            || scheduler.isExecutorBusy(executor._1()) || view.bar(host.name(), executor._1()) != Bar.HARD)) {
          return true;
        }
      }
      return false;
    }
  }

  /** An executor is idle as soon as its task ends, though a large result has yet to be fetched from it. */
  private boolean hasUnfetchedResult(Host host) {
    for (Iterator<TaskSetManager> sets = scheduler.rootPool().getSortedTaskSetQueue().iterator(); sets.hasNext(); ) {
      for (Iterator<TaskInfo> tasks = sets.next().taskInfos().valuesIterator(); tasks.hasNext(); ) {
        TaskInfo task = tasks.next();
        if (!task.finished() && Host.canonical(task.host()).equals(host.name())) {
          return true;
        }
      }
    }
    return false;
  }
}
