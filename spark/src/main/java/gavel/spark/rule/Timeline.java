package gavel.spark.rule;

import gavel.spark.rule.Evidence.Role;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.Stream;

/**
 * The job's history as one write sees it. A finished write is <i>pending</i> until this run of the application reaches it. If its
 * step is later than that of the write at hand, an undisturbed run would not have its files yet.
 */
final class Timeline {
  private final History history;
  private final Predicate<Finished> pending;
  private List<Finished> allPending;

  Timeline(History history, Predicate<Finished> pending) {
    this.history = history;
    this.pending = pending;
  }

  Finished byNumber(int number) {
    return history.byNumber(number);
  }

  /** The write that made the file, or null if the file is from outside the job. */
  Finished maker(DataFile file) {
    return history.byTag(file.tag());
  }

  int step(Finished write) {
    return history.step(write);
  }

  Collection<Finished> versions(Finished write) {
    return history.versions(write);
  }

  Finished latest(Finished write) {
    return history.latest(write);
  }

  boolean pending(Finished write) {
    return pending.test(write);
  }

  /** The latest write of each pending step, in order. */
  List<Finished> pending() {
    if (allPending == null) {
      allPending = history.latest().stream().filter(pending).toList();
    }
    return allPending;
  }

  /** Whether {@code other} is pending, and is {@code write} or comes after it. */
  boolean notBefore(Finished write, Finished other) {
    return pending(other) && step(other) >= step(write);
  }

  /** The pending writes that have evidence, from this write's step on. */
  List<Finished> from(Finished write) {
    return pending().stream().filter(other -> other.evidence() != null && step(other) >= step(write)).toList();
  }

  /** The steps before a write that have run again since it finished, with other rows. */
  List<Finished> repeatedSince(Finished write) {
    return history.latest().stream().filter(other -> other.evidence() != null && other.evidence().role() != Role.FIRST
        && step(other) < step(write) && other.number() > write.number() && !sameContent(byNumber(other.repeats()), other))
            .toList();
  }

  List<DataFile> outside(List<DataFile> files) {
    return files.stream().filter(file -> maker(file) == null).toList();
  }

  Map<Integer, Long> countOwn(Stream<String> paths) {
    Map<Integer, Long> counts = new TreeMap<>();
    paths.map(DataFile::tagOf).map(history::byTag).filter(maker -> maker != null)
        .forEach(maker -> counts.merge(maker.number(), 1L, Long::sum));
    return counts;
  }

  /** How many of the victim's files a step has removed, over all the times that it ran. */
  long removed(Finished by, Finished victim) {
    return versions(by).stream().mapToLong(version -> version.replaced().getOrDefault(victim.number(), 0L)).sum();
  }

  /** How many of its files any write has removed. */
  long removed(Finished victim) {
    return history.latest().stream().mapToLong(by -> removed(by, victim)).sum();
  }

  /** Whether a step has removed files that were not this job's. */
  boolean removedOutside(Finished by) {
    return versions(by).stream().map(Finished::evidence)
        .anyMatch(evidence -> evidence != null && (evidence.removedOutside() > 0 || evidence.target().dropsTable()));
  }

  boolean read(Finished reader, Finished source) {
    return versions(source).stream().anyMatch(version -> reader.evidence().inputs().own().containsKey(version.number()));
  }

  /** Whether a write read that place, or read a write that did, and so on. */
  boolean descendsFrom(Finished write, Target place) {
    Deque<Finished> unseen = new ArrayDeque<>(List.of(write));
    Set<Integer> seen = new HashSet<>();
    while (!unseen.isEmpty()) {
      Evidence evidence = unseen.remove().evidence();
      if (evidence != null && evidence.inputs().overlaps(place)) {
        return true;
      } else if (evidence != null) {
        evidence.inputs().own().keySet().stream().filter(seen::add).map(this::byNumber).forEach(unseen::add);
      }
    }
    return false;
  }

  /** Whether the later write of a step is the same write as the earlier, on at least the same input. */
  boolean redoneSince(Finished earlier, Finished later) {
    return later.number() > earlier.number() && versions(later).stream()
        .filter(version -> version.number() > earlier.number() && version.number() <= later.number() && !version.standIn())
        .allMatch(version -> version.evidence() != null && version.evidence().role() == Role.REDONE);
  }

  static boolean sameContent(Finished one, Finished other) {
    return one.evidence() != null && other.evidence() != null && one.evidence().rows().identical(other.evidence().rows())
        && one.evidence().query().writesAlike(other.evidence().query());
  }

  /** Whether a write's input has since been made again with other rows, or an earlier step has removed its files. */
  boolean outdated(Finished write) {
    return write.evidence() != null && (write.evidence().inputs().own().keySet().stream().map(this::byNumber)
        .anyMatch(source -> latest(source) != source && !sameContent(source, latest(source)))
        || history.latest().stream().anyMatch(by -> step(by) < step(write) && removed(by, write) > 0));
  }
}
