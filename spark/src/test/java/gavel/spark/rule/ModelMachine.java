package gavel.spark.rule;

import gavel.spark.rule.Query.Part;
import gavel.spark.rule.Query.Visibility;
import gavel.spark.rule.Step.Save;
import gavel.spark.rule.Step.Source;
import gavel.spark.rule.Target.Kind;
import gavel.spark.rule.Target.Mode;
import gavel.spark.rule.Verdict.Action;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Spark, a file system and Gavel's records in memory, around a decision. */
final class ModelMachine implements Machine, Listing {
  interface Decider {
    Verdict decide(Write write, Computed computed, History history, Listing listing, Choices choices);
  }

  static final Decider STOCK = (write, computed, history, listing, choices) -> Verdict.NEW;

  /** The one setting that is part of the model's queries. It changes no row. */
  static final String TIME_ZONE = "spark.sql.session.timeZone";

  private record Content(List<String> rows, long time) {}

  private final Decider decider;
  private final TreeMap<String, Content> files = new TreeMap<>();
  private final Set<String> directories = new HashSet<>();
  private final List<Finished> finished = new ArrayList<>();
  /** What each save that came to an end has computed, or null if it was skipped. */
  final List<List<String>> computedRows = new ArrayList<>();
  private History history;
  private Choices choices;
  private String timeZone;
  private long clock;

  ModelMachine(Decider decider) {
    this.decider = decider;
  }

  @Override
  public void submit(Map<String, String> settings) {
    choices = Choices.read(settings::getOrDefault);
    timeZone = settings.getOrDefault(TIME_ZONE, "");
    history = new History();
    finished.forEach(history::add);
  }

  @Override
  public void stop() {
    history.standIns().forEach(standIn -> files.keySet().removeIf(path -> DataFile.tagOf(path).equals(standIn.tag())));
  }

  /** A publish that is interrupted is finished before the application goes on, so here it is whole. */
  @Override
  public void save(Save save, Kill kill) throws Stopped, Failed {
    Write write = describe(save);
    Verdict verdict = decide(write, null);
    List<String> rows = new ArrayList<>(save.driverRows());
    for (Source source : save.sources()) {
      read(source).forEach(file -> rows.addAll(files.get(file.path()).rows()));
    }
    rows.replaceAll(row -> save.code() + row);
    rows.sort(null);
    Map<String, List<String>> byDirectory = Step.isPartitioned(save.place())
        ? rows.stream().collect(Collectors.groupingBy(row -> path(save.place(), row))) : Map.of("/" + save.place(), rows);
    Rows tally = new Rows(rows.size(), Digest.ofSet(rows.stream()), true);
    if (verdict.action() != Action.SKIP) {
      if (kill == Kill.BEFORE_SEALING) {
        return;
      }
      verdict = decide(write, new Computed(tally, byDirectory.keySet(), ""));
    }
    computedRows.add(verdict.action() == Action.RUN ? rows : null);
    if (verdict.earlier() == null && exists(write.target().directory())) {
      if (save.mode() == Mode.ERROR_IF_EXISTS) {
        throw new Failed(save.place() + " exists");
      } else if (save.mode() == Mode.IGNORE) {
        return;
      }
    }
    int step = history.reach(write, verdict);
    if (verdict.action() == Action.RUN) {
      publish(write, verdict, step, byDirectory, tally);
    }
  }

  private Verdict decide(Write write, Computed computed) throws Stopped {
    Verdict verdict = decider.decide(write, computed, history, this, choices);
    if (verdict.action() == Action.STOP) {
      throw new Stopped(verdict.reason());
    }
    return verdict;
  }

  private Write describe(Save save) throws Failed {
    List<DataFile> read = new ArrayList<>();
    for (Source source : save.sources()) {
      if (!exists("/" + source.place())) {
        throw new Failed(source.place() + " does not exist");
      }
      read.addAll(read(source));
    }
    String directory = "/" + save.place();
    Query query = new Query(Map.of(Part.CONSTANTS, save.code() + save.sources().stream().map(Source::partition).toList(),
        Part.OPERATORS, "" + save.driverRows().isEmpty(), Part.SETTINGS, timeZone),
        save.driverRows().isEmpty() ? Visibility.WHOLE : Visibility.PARTIAL, Set.of());
    Kind kind = !Step.isTable(save.place()) ? Kind.DIRECTORY
        : save.mode() == Mode.APPEND && exists(directory) ? Kind.TABLE : Kind.NEW_TABLE;
    return new Write("", directory, new Target(directory, directory, save.mode(), kind), query,
        save.sources().stream().map(source -> "/" + source.place()).toList(),
            read.stream().distinct().toList(),
        new Reads(Set.of(), Set.of(), Set.of()), false);
  }

  private List<DataFile> read(Source source) {
    return dataFiles("/" + source.place() + (source.partition() == null ? "" : "/p=" + source.partition()));
  }

  private void publish(Write write, Verdict verdict, int step, Map<String, List<String>> byDirectory, Rows tally) {
    Target target = write.target();
    Set<String> tags = history.tagsReplacedBy(verdict);
    List<String> removals = dataFiles(target.scope()).stream()
        .filter(file -> target.mode() == Mode.OVERWRITE || tags.contains(file.tag())
        || (target.mode() == Mode.DYNAMIC_OVERWRITE && byDirectory.containsKey(file.directory()))).map(DataFile::path).toList();
    Map<Integer, Long> replaced = history.countOwn(removals);
    Evidence evidence = new Evidence("", step, verdict.role(), target, write.query(), history.inputsOf(write), tally,
        tally.count(),
        ++clock, removals.size() - replaced.values().stream().mapToLong(Long::longValue).sum());
    String tag = Digest.of("write " + finished.size());
    removals.forEach(files::remove);
    directories.add(target.directory());
    byDirectory.forEach((directory, rows) -> files.put(directory + "/part-0-" + tag + "-0", new Content(rows, clock)));
    Finished done = new Finished(finished.size(), tag, write.place(), "", byDirectory.size(), replaced,
        verdict.earlier() == null ? Finished.NONE : verdict.earlier().number(), evidence);
    finished.add(done);
    history.add(done);
  }

  private static String path(String place, String row) {
    return "/" + place + "/p=" + row.charAt(row.length() - 1);
  }

  @Override
  public void put(String place, String file, List<String> rows) {
    directories.add("/" + place);
    files.put("/" + place + "/" + file, new Content(rows, ++clock));
  }

  @Override
  public void deleteFile(String place, String file) {
    files.remove("/" + place + "/" + file);
  }

  @Override
  public void delete(String place) {
    empty(place);
    directories.remove("/" + place);
  }

  @Override
  public void empty(String place) {
    files.keySet().removeIf(path -> path.startsWith("/" + place + "/"));
  }

  @Override
  public void move(String from, String to) {
    for (DataFile file : dataFiles("/" + from)) {
      directories.add("/" + to);
      files.put("/" + to + file.path().substring(from.length() + 1), files.remove(file.path()));
    }
  }

  @Override
  public boolean stoodIn(String place) {
    return history.standIns().stream().anyMatch(standIn -> standIn.place().equals("/" + place));
  }

  @Override
  public Map<String, List<String>> rows() {
    Map<String, List<String>> rows = new TreeMap<>();
    files.forEach((path, content) -> rows.computeIfAbsent(path.split("/")[1], place -> new ArrayList<>()).addAll(content.rows()));
    rows.values().removeIf(List::isEmpty);
    rows.values().forEach(some -> some.sort(null));
    return rows;
  }

  @Override
  public List<DataFile> dataFiles(String path) {
    return files.subMap(path, true, path + "0", false).entrySet().stream().filter(file -> Paths.contains(path, file.getKey()))
        .map(file -> new DataFile(file.getKey(), file.getValue().rows().size(), file.getValue().time())).toList();
  }

  @Override
  public boolean exists(String path) {
    return directories.contains(path);
  }

  @Override
  public Search search(String tag, String directory) {
    return new Search(files.keySet().stream().filter(path -> !Paths.contains(directory, path))
        .filter(path -> DataFile.tagOf(path).equals(tag)).findFirst().orElse(null), true);
  }
}
