package gavel.spark.rule;

import gavel.spark.rule.Evidence.Role;
import gavel.spark.rule.Target.Mode;
import gavel.spark.rule.Verdict.Action;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;

/** Whether to skip a write, make it again or stop, once it has been matched with a finished one. */
final class Repetition {
  private final Write write;
  /** Null until the write's tasks have run. */
  private final Computed computed;
  private final Finished earlier;
  /** Whether other writes of this run need the same random values as this one, while the earlier write's cannot be replayed. */
  private final boolean drawAgain;
  private final Timeline timeline;
  private final Listing listing;
  private final OnConflict onConflict;
  private final Remains remains;

  Repetition(Write write, Computed computed, Finished earlier, boolean drawAgain, Timeline timeline, Listing listing,
      OnConflict onConflict) {
    this.write = write;
    this.computed = computed;
    this.earlier = earlier;
    this.drawAgain = drawAgain;
    this.timeline = timeline;
    this.listing = listing;
    this.onConflict = onConflict;
    this.remains = new Remains(earlier, write.target(), timeline, listing);
  }

  /** The verdict when nothing has changed from outside, or nothing that shows in the write's rows. */
  Verdict unchanged(Difference difference) {
    if (difference.fedBack()) {
      return fedBack(difference);
    }
    if (!remains.inPlace()) {
      return ifNotMoved(redoOrStandIn(difference));
    }
    if (!remains.intruders(write.target()).isEmpty()) {
      return redo(difference, Role.REDONE, "other files have come into its output");
    }
    if (difference.rewritesRows()) {
      return redo(difference, Role.REDONE, difference.describe());
    }
    if (drawAgain && !identicalRows()) {
      Verdict redo = redo(difference, Role.REDONE, "other writes may need the same random values");
      // Nothing has changed, so it must not run as another write, even where a setting would allow that.
      if (redo.role() == Role.REDONE) {
        return redo;
      }
    }
    return Verdict.skip(earlier, difference.none() ? "its query and input are the same" : "its rows are the same");
  }

  Verdict changed(Difference difference, boolean onlyGained) {
    if (difference.lostInput()) {
      return onConflict.changed(difference, "If the application deleted that input after reading it, running the write "
          + "could lose those rows. To avoid this stop, put the files back with their original times");
    }
    // A write in ignore mode that published no rows has still kept later ones out.
    boolean counts = remains.holdsRows() || (write.target().mode() == Mode.IGNORE && remains.inPlace());
    if (!onlyGained && !write.target().overwrites() && counts) {
      return onConflict.changed(difference, OnConflict.COULD_DOUBLE);
    }
    Verdict redo = redo(difference, onlyGained ? Role.REDONE : Role.CHANGED, difference.describe());
    return redo.action() == Action.RUN ? ifNotMoved(redo) : redo;
  }

  /**
   * The verdict when the job's own writes have changed this one's input. In {@code tmp = table + delta; table = tmp}, running the
   * first write again would add the delta twice.
   */
  private Verdict fedBack(Difference difference) {
    if (remains.inPlace()) {
      boolean stale = remains.intruders(write.target()).stream().anyMatch(file -> timeline.maker(file) != null);
      return stale ? onConflict.changed(difference, "Its output also has files that this run of the application has written")
          : Verdict.skip(earlier, "its effect must not be applied twice, and " + difference.describe());
    }
    if (!difference.clearedByApplication() && mayStandIn()) {
      return standIn();
    }
    return onConflict.missing(earlier, remains, "It cannot be made as it was, since " + difference.describe() + ". ");
  }

  private Verdict redoOrStandIn(Difference difference) {
    Verdict redo = redo(difference, Role.REDONE, "its output has been deleted");
    return redo.action() == Action.STOP && mayStandIn() ? standIn() : redo;
  }

  private boolean mayStandIn() {
    return !onConflict.settledMissing() && remains.newerFile().isEmpty() && remains.movedTo().isEmpty() && isDeletedCopy(earlier);
  }

  /**
   * Whether a write's output is deleted, and was only a temporary copy on the way from a table back into that table, like tmp in
   * {@code tmp = table + delta; table = tmp}. Any other output may be one that users read.
   */
  private boolean isDeletedCopy(Finished copy) {
    Target target = copy.evidence().target();
    if (target.mode() == Mode.APPEND || target.mode() == Mode.DYNAMIC_OVERWRITE
        || new Remains(copy, target, timeline, listing).filesLeft() > 0
        || timeline.from(copy).stream().map(later -> later.evidence().target())
            .anyMatch(later -> !later.equals(target) && later.overlaps(target.scope()))) {
      return false;
    }
    return timeline.from(copy).stream().filter(reader -> timeline.read(reader, copy))
        .filter(reader -> reader.evidence().inputs().overlaps(target))
        .filter(reader -> !reader.evidence().target().overlaps(write.target().scope()))
        .anyMatch(reader -> (reader.evidence().target().overwrites() && timeline.descendsFrom(copy, reader.evidence().target()))
            || isDeletedCopy(reader));
  }

  private Verdict standIn() {
    return Verdict.run(earlier, Role.STAND_IN, "its output was deleted after a finished write had read it, and cannot be "
        + "made as it was. These rows may be wrong. They only let the application go on: no write will use them, and "
        + "they are deleted when it stops");
  }

  /** Rows that were moved or compacted are not lost, and running the write again would double them. */
  private Verdict ifNotMoved(Verdict redo) {
    if (!remains.unexplained()) {
      return redo;
    }
    // A table is renamed as a whole, so a second copy cannot get in among the first one's files.
    boolean rebuildsTable = write.target().createsTable() && write.target().mode() != Mode.APPEND;
    boolean unsure = (!write.target().overwrites() && remains.mayBeElsewhere())
        || (!rebuildsTable && remains.movedTo().isPresent());
    return unsure || onConflict.settledMissing() ? onConflict.missing(earlier, remains, "") : redo;
  }

  private Verdict redo(Difference difference, Role role, String reason) {
    if (computed == null) {
      return Verdict.run(earlier, role, reason);
    }
    Downstream downstream = new Downstream(earlier, !identicalRows(), timeline, listing);
    Optional<String> blocked = downstream.fedBack()
        .map(later -> "If it ran again, " + later.describe()
            + " would have to run again too, but this job has since changed that write's input");
    if (blocked.isPresent() && role == Role.REDONE) {
      return onConflict.unrepeatable(difference, remains, reason, blocked.get());
    }
    return blocked.or(() -> obstacle(role, downstream)).map(obstacle -> onConflict.changed(difference, obstacle))
        .orElse(Verdict.run(earlier, role, reason));
  }

  /** Any other reason why publishing the computed rows could be wrong. */
  private Optional<String> obstacle(Role role, Downstream downstream) {
    return leftoverPartitions(role)
        .or(() -> role == Role.REDONE ? Optional.empty() : readOwnEffect().or(() -> downstream.append()
            .map(append -> append.describe() + " has appended rows that came from it, which may or may not be outdated")));
  }

  /** A dynamic overwrite that now fills other partitions leaves its earlier rows in the rest. */
  private Optional<String> leftoverPartitions(Role role) {
    if (write.target().mode() != Mode.DYNAMIC_OVERWRITE) {
      return Optional.empty();
    }
    Set<String> leftovers = new TreeSet<>(remains.directories());
    leftovers.removeAll(computed.directories());
    if (leftovers.isEmpty()) {
      return Optional.empty();
    }
    // The leftovers can be removed only if they are surely this write's, and it overwrote nothing there.
    boolean overwrote = timeline.removedOutside(earlier) || timeline.versions(earlier).stream()
        .flatMap(version -> version.replaced().keySet().stream())
        .anyMatch(victim -> timeline.step(timeline.byNumber(victim)) != timeline.step(earlier));
    return role == Role.REDONE && !overwrote ? Optional.empty()
        : Optional.of("It no longer writes to " + Paths.some(leftovers) + ", where the earlier rows would stay");
  }

  /**
   * Finds a write that read its own effect through an action, as in {@code (table + delta).localCheckpoint().write(table)}, where
   * the write's own plan shows no table.
   */
  private Optional<String> readOwnEffect() {
    return timeline.from(earlier).stream()
        .filter(later -> write.reads().paths().stream().anyMatch(later.evidence().target()::overlaps)).findFirst()
        .map(later -> "The application has read the output of " + later.describe()
            + " before coming to it, so running this write could apply the same change twice");
  }

  private boolean identicalRows() {
    return computed != null && computed.rows().identical(earlier.evidence().rows())
        && write.query().writesAlike(earlier.evidence().query());
  }
}
