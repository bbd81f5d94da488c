package gavel.spark.rule;

import gavel.spark.rule.Choices.Choice;
import gavel.spark.rule.Evidence.Role;
import gavel.spark.rule.Target.Mode;
import gavel.spark.rule.Verdict.Action;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * Finds the finished write, if any, that a write repeats. Spark gives a write no lasting name, so the candidates are all the
 * finished writes to the same place that this run of the application has not reached yet.
 */
public final class Decision {
  private final Write write;
  /** Null until the write's tasks have run. */
  private final Computed computed;
  private final History history;
  private final Timeline timeline;
  private final Listing listing;
  private final Choices choices;
  private final OnConflict onConflict;

  private Decision(Write write, Computed computed, History history, Listing listing, Choices choices) {
    this.write = write;
    this.computed = computed;
    this.history = history;
    this.timeline = timeline(write.session(), history, choices);
    this.listing = listing;
    this.choices = choices;
    this.onConflict = new OnConflict(write.target(), choices);
  }

  /** Call this first with {@code computed} null. If the verdict is to run, run the tasks and call it again before publishing. */
  public static Verdict decide(Write write, Computed computed, History history, Listing listing, Choices choices) {
    Decision decision = new Decision(write, computed, history, listing, choices);
    Verdict verdict = decision.match();
    if (verdict.action() == Action.SKIP) {
      return choices.onChangedWrite() == Choice.SKIP ? decision.ifStillThere(verdict) : verdict;
    }
    return verdict.action() == Action.RUN && verdict.role() != Role.STAND_IN ? decision.ifSafeToRun(verdict) : verdict;
  }

  /** The finished writes that a write to this target could be a repetition of, in order. */
  public static List<Finished> candidates(String session, String place, Target target, History history, Choices choices) {
    return timeline(session, history, choices).pending().stream().filter(earlier -> couldBe(earlier, place, target)).toList();
  }

  private static Timeline timeline(String session, History history, Choices choices) {
    return history.timeline(session, choices.onNewContext() != Choice.SKIP);
  }

  private static boolean couldBe(Finished earlier, String place, Target target) {
    Target then = earlier.evidence() == null ? null : earlier.evidence().target();
    // A write in ignore mode leaves no record if it does nothing, so it must not be matched with another mode's record.
    return earlier.place().equals(place) && (target.mode() != Mode.IGNORE || (then != null && then.mode() == Mode.IGNORE))
        && (then == null || then.overlaps(target.scope()));
  }

  private Verdict match() {
    // A loop that starts a SparkContext for each write looks just like one that tries its application again.
    if (choices.onNewContext() == Choice.FAIL) {
      Optional<Finished> twin = history.timeline(write.session(), false).pending().stream().filter(history::ofEarlierContext)
          .filter(earlier -> couldBe(earlier, write.place(), write.target()) && alike(earlier)).findFirst();
      if (twin.isPresent()) {
        return OnConflict.newContext(twin.get());
      }
    }
    List<Difference> differences = new ArrayList<>();
    List<Finished> withoutEvidence = new ArrayList<>();
    for (Finished earlier : candidates(write.session(), write.place(), write.target(), history, choices)) {
      if (earlier.evidence() == null) {
        withoutEvidence.add(earlier);
        continue;
      }
      Difference difference = new Difference(write, earlier, timeline, listing);
      if (difference.none() || (computed != null && difference.sameRows(computed.rows()))) {
        return repetition(earlier).unchanged(difference);
      }
      differences.add(difference);
    }
    if (computed == null && (!withoutEvidence.isEmpty() || differences.stream().anyMatch(Difference::comparable))) {
      return Verdict.COMPARE;
    }
    return withoutEvidence.isEmpty() ? matchChanged(differences) : matchWithoutEvidence(withoutEvidence);
  }

  private boolean alike(Finished earlier) {
    return earlier.evidence() == null || (earlier.evidence().inputs().hasRootsOf(write)
        && earlier.evidence().query().statement().equals(write.query().statement()));
  }

  private Verdict matchChanged(List<Difference> differences) {
    boolean mayBeAnother = write.target().overwrites() || write.target().mode() == Mode.APPEND;
    List<Difference> related = differences.stream().filter(difference -> !(mayBeAnother && difference.apart())).toList();
    if (related.isEmpty()) {
      return differences.isEmpty() ? Verdict.NEW : another(differences);
    }
    Optional<Difference> fedBack = related.stream().filter(Difference::fedBack).findFirst();
    if (fedBack.isPresent()) {
      return onConflict.changed(fedBack.get(), "Running it could apply the same change twice");
    }
    Difference closest = Stream.of(related.stream().filter(Difference::onlyGained),
        related.stream().filter(Difference::sameStatement), related.stream()).flatMap(some -> some).findFirst().orElseThrow();
    Inputs inputs = closest.earlier.evidence().inputs();
    // Say the job appended a.json, then b.json, and now appends both at once.
    // Making it again would replace only one of the two earlier writes.
    boolean sole = related.stream().noneMatch(other -> other.sameStatement() && other.sharesInput()
        && !other.earlier.evidence().inputs().equals(inputs));
    Verdict verdict = repetition(closest.earlier).changed(closest, closest.onlyGained() && sole);
    if (verdict.role() != Role.CHANGED || write.target().mode() == Mode.OVERWRITE) {
      return verdict;
    }
    // Running the write is safe if it is a changed form of the closest candidate. It must be safe for the others too.
    return related.stream().filter(other -> other != closest && wouldLeaveRowsOf(other, closest)).findFirst()
        .map(other -> onConflict.changed(other, OnConflict.COULD_DOUBLE)).orElse(verdict);
  }

  private boolean wouldLeaveRowsOf(Difference other, Difference closest) {
    Remains remains = new Remains(other.earlier, write.target(), timeline, listing);
    return !write.target().overwrites() ? remains.holdsRows() : computed != null
        && other.sameStatement() == closest.sameStatement() && !computed.directories().containsAll(remains.directories());
  }

  private Verdict another(List<Difference> others) {
    for (Difference other : others) {
      if (computed != null && !write.target().overwrites() && computed.rows().count() > 0
          && computed.rows().equalWhereHashed(other.earlier.evidence().rows())) {
        return onConflict.changed(other, "It has the same rows, so its files may be a copy of those that were read");
      }
    }
    return Verdict.run(null, Role.FIRST, "it is not " + others.get(0).earlier.describe() + ", which read other files");
  }

  /** Matches records of format 1. Their only evidence is the fingerprint, and only if the first release could resume the plan. */
  private Verdict matchWithoutEvidence(List<Finished> candidates) {
    Finished earlier = candidates.stream().filter(one -> one.fingerprint().equals(computed.fingerprint())).findFirst()
        .orElse(candidates.get(0));
    boolean same = !computed.fingerprint().isEmpty() && earlier.fingerprint().equals(computed.fingerprint());
    Remains remains = new Remains(earlier, write.target(), timeline, listing);
    if (same && remains.inPlace() && remains.intruders(write.target()).isEmpty()) {
      return Verdict.skip(earlier, "its plan and input are the same");
    }
    boolean fedBack = makers().anyMatch(maker -> timeline.notBefore(earlier, maker));
    if (write.target().mode() == Mode.OVERWRITE && !fedBack && (same || !remains.holdsRows()) && remains.movedTo().isEmpty()) {
      return Verdict.run(earlier, Role.CHANGED, "its output is not as it was left");
    }
    return remains.inPlace() ? onConflict.noEvidence(earlier) : onConflict.missing(earlier, remains, "");
  }

  /** A user who chooses to keep the earlier rows has not yet said what to do if they are gone. */
  private Verdict ifStillThere(Verdict skip) {
    Remains remains = new Remains(skip.earlier(), write.target(), timeline, listing);
    return remains.inPlace() ? skip : onConflict.missing(skip.earlier(), remains, "");
  }

  /** Stops a write, whichever earlier one it matches, if it could publish rows that no undisturbed run could have. */
  private Verdict ifSafeToRun(Verdict verdict) {
    if (choices.onChangedWrite() == Choice.RUN || choices.onChangedWrite() == Choice.REPLACE) {
      return verdict;
    }
    Optional<Finished> standIn = Stream.concat(makers().filter(Finished::standIn),
        history.standIns().stream().filter(this::addsTo))
        .findFirst();
    if (standIn.isPresent()) {
      return OnConflict.readsStandIn(timeline.latest(standIn.get()));
    }
    Optional<Finished> early = makers().filter(maker -> write.reads().listedEarly().contains(maker.tag())).findFirst();
    if (early.isPresent()) {
      return OnConflict.listedEarly(early.get());
    }
    Finished skipped = history.skippedWithDrawsOf(write.query());
    if (skipped != null) {
      return OnConflict.sharedDraws(skipped);
    }
    if (verdict.role() == Role.REDONE) {
      return verdict; // Its constants and its rows from the driver are the same as when it first ran.
    }
    // Stop only if the write has rows from the driver. Any constant could come from an early read too, but stopping every write
    // would make it fatal just to log a count.
    return write.reads().early().stream().sorted().map(history::byTag).findFirst()
        .map(source -> write.query().hasDriverRows() ? OnConflict.carriesEarlyRead(source) : Verdict.run(verdict.earlier(),
            verdict.role(), (verdict.reason().isEmpty() ? "" : verdict.reason() + "; ") + OnConflict.readEarly(source)))
        .orElse(verdict);
  }

  private boolean addsTo(Finished standIn) {
    Target target = standIn.evidence().target();
    return write.target().overlaps(target.scope()) && !write.target().clears(target)
        && listing.dataFiles(target.scope()).stream().anyMatch(file -> file.tag().equals(standIn.tag()));
  }

  private Stream<Finished> makers() {
    return timeline.countOwn(write.files().stream().map(DataFile::path)).keySet().stream().map(timeline::byNumber);
  }

  private Repetition repetition(Finished earlier) {
    boolean drawAgain = history.publishedDrawsOf(write.query()) || history.skippedWithDrawsOf(write.query()) == null
        && (write.sharesDraws() || (choices.redoRandomWrites() && !write.query().draws().isEmpty()));
    return new Repetition(write, computed, earlier, drawAgain, timeline, listing, onConflict);
  }
}
