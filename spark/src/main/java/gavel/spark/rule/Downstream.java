package gavel.spark.rule;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/**
 * The finished writes that must be made again if one is: those that read it, those whose files it removes or that
 * removed its own, and so on. Looking ahead at them lets a run stop while everything is still as it was.
 */
final class Downstream {
  private final Timeline timeline;
  private final Listing listing;
  private final List<Finished> affected = new ArrayList<>();
  private final List<Finished> readers = new ArrayList<>();
  /** The first step that writes to each target, among the write itself and the affected ones. */
  private final Map<Target, Integer> firstStepTo = new HashMap<>();
  /** The last step that writes to each target, among the write and all after it. */
  private final Map<Target, Integer> lastStepTo = new HashMap<>();

  /** If {@code rowsChange} is false, the write's readers need not be made again. */
  Downstream(Finished write, boolean rowsChange, Timeline timeline, Listing listing) {
    this.timeline = timeline;
    this.listing = listing;
    Set<Integer> steps = new HashSet<>(Set.of(timeline.step(write)));
    firstStepTo.put(target(write), timeline.step(write));
    for (Finished later : timeline.from(write)) {
      int step = timeline.step(later);
      lastStepTo.put(target(later), step);
      boolean reads = rowsChange && later.evidence().inputs().own().keySet().stream().map(timeline::byNumber)
          .map(timeline::step).anyMatch(steps::contains);
      if (later != write && (reads || firstStepTo.keySet().stream().anyMatch(other -> collide(other, target(later))))) {
        affected.add(later);
        steps.add(step);
        firstStepTo.putIfAbsent(target(later), step);
        if (reads) {
          readers.add(later);
        }
      }
    }
  }

  /** An affected write that cannot be made again, because it or a later one has changed its input. */
  Optional<Finished> fedBack() {
    return affected.stream().filter(write -> lastStepTo.entrySet().stream().anyMatch(last ->
        last.getValue() >= timeline.step(write) && write.evidence().inputs().overlaps(last.getKey())
            && !clearedBefore(write, last.getKey()))).findFirst();
  }

  /** An append whose rows came from the write, and would still be there when the application comes to it. */
  Optional<Finished> append() {
    return readers.stream().filter(reader -> !target(reader).overwrites() && !clearedBefore(reader, target(reader))
        && new Remains(reader, target(reader), timeline, listing).holdsRows()).findFirst();
  }

  private static boolean collide(Target earlier, Target later) {
    return (earlier.overwrites() || later.overwrites()) && earlier.overlaps(later.scope());
  }

  /** Whether an affected overwrite will have emptied that place by the time that the application reaches the write. */
  private boolean clearedBefore(Finished write, Target place) {
    return firstStepTo.entrySet().stream()
        .anyMatch(first -> first.getValue() < timeline.step(write) && first.getKey().clears(place));
  }

  private static Target target(Finished write) {
    return write.evidence().target();
  }
}
