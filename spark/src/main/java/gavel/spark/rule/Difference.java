package gavel.spark.rule;

import gavel.spark.rule.Inputs.Group;
import gavel.spark.rule.Query.Part;
import gavel.spark.rule.Query.Visibility;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** How a write's query and input differ from those of a finished write to the same place. */
final class Difference {
  private enum Change {
    MODE("its save mode is now"),
    GAINED("it has new input"),
    REWRITTEN("its input has other content"),
    UNREAD("it no longer reads"),
    GONE("input that was read is gone or changed"),
    /** Its input holds the effect of this very write or a later one, which an undisturbed run would not have seen. */
    FED_BACK("its input has since been changed by this job's own"),
    STAND_IN("its input is only a stand-in for the deleted output of");

    final String words;

    Change(String words) {
      this.words = words;
    }
  }

  final Finished earlier;
  private final Write write;
  private final Timeline timeline;
  private final Listing listing;
  private final Inputs then;
  private final List<Part> parts;
  private final Map<Change, Set<String>> changes = new TreeMap<>();
  /** By the number of a write, how many of the missing outside files it is taken to have removed. */
  private final Map<Integer, Long> lostOutside = new HashMap<>();
  private boolean sharesInput;
  private boolean clearedByApplication;

  Difference(Write write, Finished earlier, Timeline timeline, Listing listing) {
    this.write = write;
    this.earlier = earlier;
    this.timeline = timeline;
    this.listing = listing;
    then = earlier.evidence().inputs();
    parts = new ArrayList<>(write.query().differences(earlier.evidence().query()));
    if (then.rearrangedIn(write) && !parts.contains(Part.SOURCES)) {
      parts.add(Part.SOURCES);
    }
    Target target = earlier.evidence().target();
    if (write.target().overwrites() && write.target().mode() != target.mode()
        && !(target.createsTable() && target.mode() != Target.Mode.APPEND)) {
      note(Change.MODE, write.target().mode().name().toLowerCase(Locale.ROOT).replace('_', ' '));
    }
    compareOutsideFiles();
    compareOwnFiles();
  }

  /** The evidence alone shows that it is the earlier write, and that nothing has changed from outside. */
  boolean none() {
    Visibility visibility = visibility();
    // Once the job has changed the input, rows cannot be compared. It is then enough that all the data has a version.
    return parts.isEmpty() && only(Change.FED_BACK, Change.STAND_IN)
        && (visibility == Visibility.WHOLE || (visibility == Visibility.ALL_DATA && fedBack()));
  }

  /** Whether equal rows would show that it is the earlier write. */
  boolean comparable() {
    // An application may make its input anew under other names, so an overwrite's rows are compared then too. An append's are
    // not, since it might have been given a second, equal batch.
    boolean remade = write.target().overwrites() && has(Change.GAINED) && only(Change.GAINED, Change.GONE);
    if (parts.stream().anyMatch(Part::changesFiles) || apart()
        || !(remade || only(Change.GAINED, Change.REWRITTEN, Change.UNREAD))) {
      return false;
    }
    // Two different appends can have equal rows by chance, as two counts can. But "insert if the table exists, else
    // create it" has two statements for one write.
    return write.target().overwrites()
        || (!has(Change.UNREAD) && (sameStatement() || write.target().mode() != earlier.evidence().target().mode()));
  }

  boolean sameRows(Rows rows) {
    Rows recorded = earlier.evidence().rows();
    return comparable() && (sameStatement() ? rows.equalWhereHashed(recorded) : rows.identical(recorded));
  }

  /** Whether the same rows could now be written differently: in another order or time zone, or in fewer files. */
  boolean rewritesRows() {
    return parts.contains(Part.SETTINGS) || (write.target().overwrites() && !sameStatement());
  }

  boolean sameStatement() {
    return parts.stream().allMatch(Part::incidental);
  }

  /** Whether it is the same write, and would read all that it read before, and more. */
  boolean onlyGained() {
    return parts.isEmpty() && visibility() != Visibility.PARTIAL && has(Change.GAINED) && only(Change.GAINED)
        && (sharesInput || then.hasRootsOf(write));
  }

  /** Whether it reads other files while the earlier write's are unchanged. It is then another write, as in a loop over days. */
  boolean apart() {
    return !sharesInput && has(Change.GAINED) && has(Change.UNREAD)
        && only(Change.GAINED, Change.UNREAD, Change.FED_BACK, Change.MODE);
  }

  boolean sharesInput() {
    return sharesInput;
  }

  /** Whether the job's own writes have changed its input from what an undisturbed run would find. */
  boolean fedBack() {
    return has(Change.FED_BACK) || has(Change.STAND_IN);
  }

  boolean lostInput() {
    return has(Change.GONE);
  }

  /** Whether the application itself deletes this input before it writes there, as with TRUNCATE. It will do so again. */
  boolean clearedByApplication() {
    return clearedByApplication;
  }

  String describe() {
    List<String> all = new ArrayList<>();
    if (!parts.isEmpty()) {
      all.add("its query differs in its " + parts.stream().map(part -> part.words).collect(Collectors.joining("; its ")));
    }
    changes.forEach((change, names) -> all.add(change.words + ": " + Paths.some(names)));
    if (visibility() != Visibility.WHOLE && !none()) {
      all.add(visibility() == Visibility.PARTIAL ? "it has a source with no version"
          : "it runs code with no version");
    }
    return String.join("; ", all);
  }

  private Visibility visibility() {
    return Collections.max(List.of(write.query().visibility(), earlier.evidence().query().visibility()));
  }

  private void compareOutsideFiles() {
    Map<String, List<DataFile>> byGroup = new HashMap<>();
    then.outside().forEach(group -> byGroup.put(group.path(), new ArrayList<>()));
    for (DataFile file : timeline.outside(write.files())) {
      String group = Paths.closest(byGroup.keySet(), file.path());
      if (group == null) {
        note(Change.GAINED, file.path());
      } else {
        byGroup.get(group).add(file);
      }
    }
    then.outside().forEach(group -> compare(group, byGroup.get(group.path())));
  }

  private void compare(Group group, List<DataFile> files) {
    Map<Boolean, List<DataFile>> byAge =
        files.stream().collect(Collectors.partitioningBy(file -> file.modifiedMillis() > group.newestMillis()));
    List<DataFile> newer = byAge.get(true);
    sharesInput |= !files.isEmpty();
    // A file that is moved in keeps its old time, so one of the older files may be new too.
    Optional<DataFile> movedIn = group.surplus(byAge.get(false));
    if (movedIn.isPresent() || group.matches(byAge.get(false))) {
      Stream.concat(movedIn.stream(), newer.stream()).forEach(file -> note(Change.GAINED, file.path()));
    } else if (group.hasNamesOf(files)) {
      note(Change.REWRITTEN, group.path());
    } else if (files.isEmpty() && group.matches(timeline.outside(listing.dataFiles(group.path())))) {
      note(Change.UNREAD, group.path());
    } else {
      newer.forEach(file -> note(Change.GAINED, file.path()));
      String name = group.count() == 1 ? group.path() : "some of the " + group.count() + " files under " + group.path()
          + (byAge.get(false).size() > group.count() ? " (or several have come with older times, which looks the same)" : "");
      Predicate<Target> goesThere = target -> Paths.contains(target.scope(), group.path());
      long lost = Math.max(1, group.count() - byAge.get(false).size());
      if (!removedByRepetition(redone -> goesThere.test(redone.evidence().target())
          && lostOutside.merge(redone.number(), lost, Long::sum) <= redone.evidence().removedOutside())) {
        explainOutsideLoss(name, group, goesThere);
      }
    }
  }

  private void explainOutsideLoss(String name, Group group, Predicate<Target> goesThere) {
    String root = Paths.closest(then.roots(), group.path());
    // As when the application deletes a table and moves this write's output into its place.
    boolean swapped = root != null && write.files().stream()
        .anyMatch(file -> file.tag().equals(earlier.tag()) && Paths.contains(root, file.path())
            && !earlier.evidence().target().overlaps(file.path()));
    if (swapped) {
      clearedByApplication = true;
    } else {
      explainLoss(name, goesThere, timeline::removedOutside);
    }
  }

  /** Whether an earlier step has removed the input, as it ran again and overwrote more than before. */
  private boolean removedByRepetition(Predicate<Finished> removedIt) {
    Optional<Finished> redone = timeline.repeatedSince(earlier).stream().filter(removedIt).findFirst();
    redone.ifPresent(by -> note(by.evidence().role() == Evidence.Role.REDONE ? Change.GAINED : Change.REWRITTEN, filesOf(by)));
    return redone.isPresent();
  }

  private void compareOwnFiles() {
    Map<Integer, Long> now = timeline.countOwn(write.files().stream().map(DataFile::path));
    Map<Integer, Finished> readByStep = new HashMap<>();
    then.own().keySet().stream().map(timeline::byNumber).forEach(source -> readByStep.put(timeline.step(source), source));
    Map<Integer, Finished> unread = new TreeMap<>(readByStep);
    now.forEach((number, count) -> {
      Finished source = timeline.byNumber(number);
      Finished before = then.own().containsKey(number) ? source : readByStep.get(timeline.step(source));
      unread.remove(timeline.step(source));
      if (source.standIn()) {
        note(Change.STAND_IN, timeline.latest(source).describe());
      } else if (before != source
          && (timeline.notBefore(earlier, source) || write.reads().listedEarly().contains(source.tag()))) {
        note(Change.FED_BACK, source.describe());
      } else if (before == null) {
        // This write reads a source that the earlier one did not. If this run has left out one of the earlier write's sources, it
        // has probably left out the earlier write too, and this is not the same write with more input.
        boolean passedOver = readByStep.values().stream()
            .anyMatch(read -> timeline.pending(read) && now.containsKey(read.number()));
        boolean changed = source.evidence() != null && source.evidence().role() == Evidence.Role.CHANGED;
        note(passedOver || changed ? Change.REWRITTEN : Change.GAINED, filesOf(source));
      } else {
        sharesInput = true;
        compare(before, then.own().get(before.number()), source, count);
      }
    });
    unread.values().forEach(this::compareUnread);
  }

  private void compare(Finished before, long countBefore, Finished source, long count) {
    boolean samePortion = then.hasRootsOf(write) || (countBefore == before.files() && count == source.files());
    if (!samePortion) {
      note(Change.REWRITTEN, filesOf(source));
    } else if (before == source && count < countBefore) {
      explainLoss(source);
    } else if (before == source ? count > countBefore : !Timeline.sameContent(before, source)) {
      note(timeline.redoneSince(before, source) ? Change.GAINED : Change.REWRITTEN, filesOf(source));
    }
  }

  private void compareUnread(Finished source) {
    Finished latest = timeline.latest(source);
    if (latest != source && !timeline.notBefore(earlier, latest) && laterRemover(latest).isEmpty()) {
      note(timeline.redoneSince(source, latest) ? Change.GAINED : Change.REWRITTEN, filesOf(latest));
    } else if (laterRemover(latest).isPresent() ? !then.hasRootsOf(write) : isIntactOrSucceeded(source)) {
      note(Change.UNREAD, filesOf(source));
    } else {
      explainLoss(latest);
    }
  }

  /** Whether the source's files are still there, or a new write overwrote them, as the next turn of a loop does. */
  private boolean isIntactOrSucceeded(Finished source) {
    return timeline.repeatedSince(earlier).stream().noneMatch(redone -> removes(redone, source))
        && (timeline.removed(source) == source.files() || source.evidence() != null
            && listing.dataFiles(source.evidence().target().scope()).stream().anyMatch(file -> file.tag().equals(source.tag())));
  }

  private Optional<Finished> laterRemover(Finished source) {
    return timeline.from(earlier).stream().filter(later -> removes(later, source)).findFirst();
  }

  private boolean removes(Finished later, Finished source) {
    Target target = later.evidence().target();
    return timeline.removed(later, source) > 0
        || (target.dropsTable() && source.evidence() != null && target.clears(source.evidence().target()));
  }

  private void explainLoss(Finished source) {
    if (!removedByRepetition(redone -> redone.replaced().containsKey(source.number()))) {
      explainLoss(filesOf(source), target -> source.evidence() != null && target.overlaps(source.evidence().target().scope()),
          later -> removes(later, source));
    }
  }

  /**
   * Explains input that is gone. If a later write of this job goes to that place, then either that write removed the files, or
   * the application did to make way for it.
   */
  private void explainLoss(String name, Predicate<Target> goesThere, Predicate<Finished> removedThem) {
    Optional<Finished> later =
        timeline.from(earlier).stream().filter(other -> goesThere.test(other.evidence().target())).findFirst();
    if (later.isEmpty()) {
      note(Change.GONE, name);
      return;
    }
    note(Change.FED_BACK, later.get().describe());
    clearedByApplication |= !removedThem.test(later.get());
  }

  private static String filesOf(Finished source) {
    return "the files of " + source.describe();
  }

  private void note(Change change, String name) {
    changes.computeIfAbsent(change, unseen -> new TreeSet<>()).add(name);
  }

  private boolean has(Change change) {
    return changes.containsKey(change);
  }

  private boolean only(Change... allowed) {
    return List.of(allowed).containsAll(changes.keySet());
  }
}
