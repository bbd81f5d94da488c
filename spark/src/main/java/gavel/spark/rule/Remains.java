package gavel.spark.rule;

import gavel.spark.rule.Target.Kind;
import gavel.spark.rule.Target.Mode;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;

/** What has become of a finished write's files. */
final class Remains {
  private final Finished write;
  private final Target target;
  private final Timeline timeline;
  private final Listing listing;
  private final Map<String, Map<String, List<DataFile>>> byScopeAndTag = new HashMap<>();
  /**
   * By the number of a write, how many of its files were removed by later overwrites that are still in place.
   * Those files do not count as missing.
   */
  private final Map<Integer, Long> replacedLater = new HashMap<>();
  private final Set<Target> tablesReplacedLater = new HashSet<>();

  /** {@code target} is used only if the finished write recorded none. */
  Remains(Finished write, Target target, Timeline timeline, Listing listing) {
    this.write = write;
    this.timeline = timeline;
    this.listing = listing;
    this.target = target(write, target);
    List<Finished> pending = timeline.pending();
    for (int i = pending.size() - 1; i >= 0 && timeline.step(pending.get(i)) > timeline.step(write); i--) {
      Finished later = pending.get(i);
      boolean overwritesHere = later.evidence() == null ? later.place().equals(write.place())
          : later.evidence().target().overwrites() && later.evidence().target().overlaps(this.target.scope());
      if (overwritesHere && inPlace(later)) {
        timeline.versions(later).forEach(version ->
            version.replaced().forEach((victim, count) -> replacedLater.merge(victim, count, Long::sum)));
        if (later.evidence() != null && later.evidence().target().dropsTable()) {
          tablesReplacedLater.add(later.evidence().target());
        }
      }
    }
  }

  boolean inPlace() {
    return inPlace(write) || timeline.versions(write).stream().anyMatch(version -> version.standIn() && inPlace(version));
  }

  long filesLeft() {
    return files(write).size();
  }

  /** Whether running it again would add to rows that are still there, or that a later write has taken in. */
  boolean holdsRows() {
    boolean empty = write.evidence() != null && write.evidence().rows().none();
    return !empty && (filesLeft() > 0 || replacedLater(write) > 0);
  }

  /** Whether files are missing that none of the job's writes removed. Only those can have been moved. */
  boolean unexplained() {
    return !inPlace() && filesLeft() + timeline.removed(write) < write.files();
  }

  Optional<String> movedTo() {
    return unexplained() ? Optional.ofNullable(listing.search(write.tag(), target.scope()).found()) : Optional.empty();
  }

  /** Whether there is any sign that its files were picked out or compacted, and not deleted with all the rest. */
  boolean mayBeElsewhere() {
    // A lone _SUCCESS is no sign for a table, since TRUNCATE also leaves that of a partitioned table.
    boolean onlyMarker = target.kind() == Kind.DIRECTORY && all(target).isEmpty() && listing.exists(target.scope() + "/_SUCCESS");
    return filesLeft() > 0 || newerFile().isPresent() || onlyMarker
        || (!listing.exists(target.directory()) && !listing.search(write.tag(), target.scope()).sawSiblings());
  }

  /** A file that came after this write's, and so might hold its rows, as after a compaction. */
  Optional<DataFile> newerFile() {
    long written = write.evidence() == null ? 0 : write.evidence().writtenMillis();
    return all(target).stream().filter(file -> {
      Finished maker = timeline.maker(file);
      return maker == null ? file.modifiedMillis() >= written : timeline.notBefore(write, maker);
    }).findFirst();
  }

  /** Files that a write to that target would remove, and that an undisturbed run would not add after it. */
  List<DataFile> intruders(Target now) {
    if (!now.overwrites()) {
      return List.of();
    }
    Set<String> directories = directories();
    return all(now).stream().filter(file -> now.mode() == Mode.OVERWRITE || directories.contains(file.directory()))
        .filter(file -> timeline.maker(file) == null || !timeline.notBefore(write, timeline.maker(file))).toList();
  }

  /** The directories that hold files of any write of this step. */
  Set<String> directories() {
    return timeline.versions(write).stream().flatMap(version -> files(version).stream()).map(DataFile::directory)
        .collect(Collectors.toSet());
  }

  private boolean inPlace(Finished which) {
    List<DataFile> files = files(which);
    if (which.files() == 0) {
      return listing.exists(target(which, target).directory());
    }
    if (files.size() == which.files()) {
      return which.evidence() == null || files.stream().mapToLong(DataFile::size).sum() == which.evidence().bytes();
    }
    return files.size() + replacedLater(which) >= which.files();
  }

  private long replacedLater(Finished which) {
    return tablesReplacedLater.stream().anyMatch(table -> table.clears(target(which, target))) ? which.files()
        : replacedLater.getOrDefault(which.number(), 0L);
  }

  private List<DataFile> files(Finished which) {
    return byTag(target(which, target)).getOrDefault(which.tag(), List.of());
  }

  private List<DataFile> all(Target where) {
    return byTag(where).values().stream().flatMap(List::stream).toList();
  }

  private Map<String, List<DataFile>> byTag(Target where) {
    return byScopeAndTag.computeIfAbsent(where.scope(),
        scope -> listing.dataFiles(scope).stream().collect(Collectors.groupingBy(DataFile::tag)));
  }

  private static Target target(Finished write, Target otherwise) {
    return write.evidence() == null ? otherwise : write.evidence().target();
  }
}
