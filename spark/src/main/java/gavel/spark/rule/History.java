package gavel.spark.rule;

import gavel.spark.rule.Evidence.Role;
import gavel.spark.rule.Verdict.Action;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** A job's finished writes, and which of them this run of the application has reached. Not safe for two threads. */
public final class History {
  private final Map<Integer, Finished> byNumber = new HashMap<>();
  private final Map<String, Finished> byTag = new HashMap<>();
  private final Map<Integer, Integer> stepByNumber = new HashMap<>();
  /** Each step's writes, by number. */
  private final NavigableMap<Integer, NavigableMap<Integer, Finished>> steps = new TreeMap<>();
  private final Set<Integer> reached = new HashSet<>();
  private final Set<Integer> ofEarlierContext = new HashSet<>();
  private final Map<Long, Finished> skippedByDraw = new HashMap<>();
  private final Set<Long> publishedDraws = new HashSet<>();
  private int lastStep = -1;

  /** In the order of their numbers, for writes without evidence. */
  public void add(Finished write) {
    int step = write.evidence() != null ? write.evidence().step() : stepByNumber.getOrDefault(write.repeats(), write.number());
    byNumber.put(write.number(), write);
    byTag.put(write.tag(), write);
    stepByNumber.put(write.number(), step);
    steps.computeIfAbsent(step, unseen -> new TreeMap<>()).put(write.number(), write);
    lastStep = Math.max(lastStep, step);
  }

  /** Records that this process made or skipped the write under a SparkContext that has stopped. */
  public void noteEarlierContext(Finished write) {
    ofEarlierContext.add(step(write));
  }

  /** Records a final verdict to skip or run, and returns the write's step. No other write is then matched with that step. */
  public int reach(Write write, Verdict verdict) {
    Finished earlier = verdict.earlier();
    int step = earlier == null || (verdict.role() == Role.CHANGED && overtaken(earlier)) ? ++lastStep : step(earlier);
    reached.add(step);
    for (Long draw : write.query().draws()) {
      if (verdict.action() == Action.RUN && verdict.role() != Role.STAND_IN) {
        publishedDraws.add(draw);
      } else if (earlier.evidence() == null || !earlier.evidence().query().draws().contains(draw)) {
        skippedByDraw.put(draw, earlier);
      }
    }
    return step;
  }

  /** Whether this run has already reached a later step that reads the write's output. A write there now comes after that step. */
  private boolean overtaken(Finished write) {
    return write.evidence() != null && latest().stream()
        .anyMatch(later -> step(later) > step(write) && reached.contains(step(later))
        && later.evidence() != null && later.evidence().inputs().overlaps(write.evidence().target()));
  }

  /** Undoes {@link #reach} for a write that then failed, so that a retry is judged afresh. */
  public void leave(int step) {
    reached.remove(step);
  }

  /** The tags of the files that a write removes, beside those that its mode does. */
  public Set<String> tagsReplacedBy(Verdict verdict) {
    if (verdict.earlier() == null) {
      return Set.of();
    }
    return versions(verdict.earlier()).stream().filter(write -> write.standIn() || verdict.role() == Role.REDONE)
        .map(Finished::tag).collect(Collectors.toSet());
  }

  /** How many of these files each of the job's writes made, by its number. */
  public Map<Integer, Long> countOwn(Collection<String> paths) {
    return timeline("", false).countOwn(paths.stream());
  }

  public Inputs inputsOf(Write write) {
    return Inputs.of(write, timeline(write.session(), false));
  }

  /** The stand-ins of the steps that this run has reached. */
  public List<Finished> standIns() {
    return byNumber.values().stream().filter(write -> write.standIn() && reached.contains(step(write))).toList();
  }

  /** Names the finished writes that this run has made out of date but never reached, as when marker files make it skip steps. */
  public List<String> leftBehind() {
    Timeline timeline = timeline("", false);
    return timeline.pending().stream().filter(timeline::outdated).map(Finished::describe).toList();
  }

  Timeline timeline(String session, boolean earlierContextsArePast) {
    return new Timeline(this, write -> !reached.contains(step(write))
        && !(earlierContextsArePast && ofEarlierContext(write))
        && session.equals(write.evidence() == null ? "" : write.evidence().session()));
  }

  Finished byNumber(int number) {
    return byNumber.get(number);
  }

  Finished byTag(String tag) {
    return byTag.get(tag);
  }

  int step(Finished write) {
    return stepByNumber.get(write.number());
  }

  /** The writes of the same step, stand-ins too, oldest first. */
  Collection<Finished> versions(Finished write) {
    return steps.get(step(write)).values();
  }

  /** The write that counts for each step, in order. */
  List<Finished> latest() {
    return steps.values().stream().map(versions -> latest(versions.firstEntry().getValue())).toList();
  }

  Finished latest(Finished write) {
    NavigableMap<Integer, Finished> versions = steps.get(step(write));
    return versions.descendingMap().values().stream().filter(version -> !version.standIn()).findFirst().orElseThrow();
  }

  boolean ofEarlierContext(Finished write) {
    return ofEarlierContext.contains(step(write));
  }

  /** A skipped write that shares a draw with this query, but whose files hold other random values, or null. */
  Finished skippedWithDrawsOf(Query query) {
    return query.draws().stream().filter(skippedByDraw::containsKey).findFirst().map(skippedByDraw::get).orElse(null);
  }

  boolean publishedDrawsOf(Query query) {
    return query.draws().stream().anyMatch(publishedDraws::contains);
  }
}
