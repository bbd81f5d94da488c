package gavel.spark.hosts;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.Properties;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.spark.Dependency;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.OneToOneDependency;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.scheduler.DAGSchedulerEvent;
import org.apache.spark.scheduler.JobListener;
import org.apache.spark.scheduler.JobSubmitted;
import org.apache.spark.scheduler.JobWaiter;
import org.apache.spark.scheduler.MapStageSubmitted;
import org.apache.spark.sql.execution.SQLExecution;
import scala.collection.Iterator;
import scala.concurrent.Future;

/**
 * Tracks Spark's jobs to tell which shuffles are still to be read.
 * Spark itself keeps a shuffle until it is garbage-collected, which may be never.
 */
final class Jobs {
  /**
   * How long a job counts after its end.
   * One action, such as a sort, may be several jobs in a row, each of which reads what the last one wrote.
   */
  static final Duration LINGER = Duration.ofSeconds(2);

  private static final class Job {
    final Dependency<?> root;
    final Future<?> end;
    final String query;
    long lastLiveNanos = System.nanoTime();

    Job(Dependency<?> root, JobListener listener, Properties properties) {
      this.root = root;
      this.end = listener instanceof JobWaiter<?> waiter ? waiter.completionFuture() : null;
      this.query = properties == null ? null : properties.getProperty(SQLExecution.EXECUTION_ID_KEY());
    }

    /**
     * A job is live until its SQL query ends, since an adaptive query runs each map stage as a job and reads it in a later one.
     */
    boolean live() {
      return end != null && !end.isCompleted()
          || query != null && SQLExecution.getQueryExecution(Long.parseLong(query)) != null;
    }
  }

  private final MapOutputTrackerMaster tracker;
  private final Queue<Job> jobs = new ConcurrentLinkedQueue<>();

  Jobs(MapOutputTrackerMaster tracker) {
    this.tracker = tracker;
  }

  void note(DAGSchedulerEvent event) {
    if (event instanceof JobSubmitted job) {
      jobs.add(new Job(new OneToOneDependency<>(job.finalRDD()), job.listener(), job.properties()));
    } else if (event instanceof MapStageSubmitted job) {
      jobs.add(new Job(job.dependency(), job.listener(), job.properties()));
    }
  }

  /** Must be called often, or this would keep Spark from cleaning up the jobs' RDDs and shuffles. */
  void forgetEnded() {
    long now = System.nanoTime();
    for (Job job : jobs) {
      if (job.live()) {
        job.lastLiveNanos = now;
      }
    }
    jobs.removeIf(job -> now - job.lastLiveNanos > LINGER.toNanos());
  }

  Set<Integer> neededShuffles() {
    Set<Integer> needed = new HashSet<>();
    Set<Integer> seenRdds = new HashSet<>();
    Deque<Dependency<?>> pending = new ArrayDeque<>();
    jobs.forEach(job -> pending.push(job.root));
    while (!pending.isEmpty()) {
      Dependency<?> dependency = pending.pop();
      if (dependency instanceof ShuffleDependency<?, ?, ?> shuffle) {
        needed.add(shuffle.shuffleId());
        if (tracker.getNumAvailableOutputs(shuffle.shuffleId()) == shuffle.rdd().getNumPartitions()) {
          continue; // The shuffle is complete, so its own inputs are no longer needed.
        }
      }
      if (seenRdds.add(dependency.rdd().id())) {
        for (Iterator<Dependency<?>> parents = dependency.rdd().dependencies().iterator(); parents.hasNext(); ) {
          pending.push(parents.next());
        }
      }
    }
    return needed;
  }
}
