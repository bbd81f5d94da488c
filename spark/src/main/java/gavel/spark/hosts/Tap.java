package gavel.spark.hosts;

import java.util.Set;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import org.apache.spark.scheduler.CompletionEvent;
import org.apache.spark.scheduler.DAGScheduler;
import org.apache.spark.scheduler.DAGSchedulerEvent;
import org.apache.spark.scheduler.DAGSchedulerEventProcessLoop;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Sees each event on its way to the DAGScheduler, whose own loop still handles it. A listener would not do: it hears
 * too late to change anything, and may miss events.
 */
final class Tap extends DAGSchedulerEventProcessLoop {
  private static final Logger LOG = LoggerFactory.getLogger(Tap.class);

  private final DAGSchedulerEventProcessLoop loop;
  private final Jobs jobs;
  private final Outputs outputs;
  private final FetchFailures fetchFailures;

  Tap(DAGScheduler dag, Jobs jobs, Outputs outputs, FetchFailures fetchFailures) {
    super(dag);
    this.loop = dag.eventProcessLoop();
    this.jobs = jobs;
    this.outputs = outputs;
    this.fetchFailures = fetchFailures;
  }

  @Override
  public void post(DAGSchedulerEvent event) {
    loop.post(guarded(event, this::before));
    guarded(event, this::after);
  }

  private DAGSchedulerEvent before(DAGSchedulerEvent event) {
    jobs.note(event);
    return event instanceof CompletionEvent end ? fetchFailures.judge(end) : event;
  }

  private DAGSchedulerEvent after(DAGSchedulerEvent event) {
    if (event instanceof CompletionEvent end) {
      outputs.taskEnded(end);
    }
    return event;
  }

  /** Passes the event on unchanged if the step fails, since a lost event would hang its job. */
  private static DAGSchedulerEvent guarded(DAGSchedulerEvent event, UnaryOperator<DAGSchedulerEvent> step) {
    try {
      return step.apply(event);
    } catch (RuntimeException | LinkageError e) {
      LOG.error("Gavel could not handle the scheduler event {}", event.getClass().getSimpleName(), e);
      return event;
    }
  }

  /** The hosts of tasks whose completion is still in the DAGScheduler's queue. */
  Set<String> hostsWithNews() {
    return loop.org$apache$spark$util$EventLoop$$eventQueue().stream().filter(CompletionEvent.class::isInstance)
        .map(end -> Host.canonical(((CompletionEvent) end).taskInfo().host())).collect(Collectors.toSet());
  }

  @Override
  public void stop() {
    loop.stop();
  }
}
