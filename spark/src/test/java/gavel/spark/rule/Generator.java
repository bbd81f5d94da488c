package gavel.spark.rule;

import gavel.spark.rule.Step.Delete;
import gavel.spark.rule.Step.Empty;
import gavel.spark.rule.Step.Move;
import gavel.spark.rule.Step.Save;
import gavel.spark.rule.Step.Source;
import gavel.spark.rule.Target.Mode;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/** Makes an application's steps: single statements, and the idioms that real ones are built of. */
final class Generator {
  static final List<String> LANDING = List.of("in1", "in2", "in3p");
  /** These have rows before the application starts. */
  static final List<String> OLD_OUTPUTS = List.of("old", "oldp");
  private static final List<String> OUTPUTS = List.of("a", "b", "cp", "t1", "t2p", "old", "oldp");

  private final Random random;
  private final List<Step> steps = new ArrayList<>();
  private final List<String> readable = new ArrayList<>(LANDING);

  private Generator(Random random) {
    this.random = random;
    readable.addAll(OLD_OUTPUTS);
  }

  static List<Step> steps(Random random) {
    Generator generator = new Generator(random);
    for (int idioms = 1 + random.nextInt(4); idioms > 0; idioms--) {
      generator.addIdiom();
    }
    return generator.steps;
  }

  private void addIdiom() {
    String place = pick(OUTPUTS);
    String scratch = (random.nextInt(3) == 0 ? "t" : "") + "scratch" + steps.size();
    switch (random.nextInt(14)) {
      case 0 -> { // A loader.
        String landing = pick(LANDING);
        add(new Save(place, mode(place), List.of(new Source(landing, null)), List.of(), code()));
        steps.add(new Empty(landing));
      }
      case 1 -> { // An update through a temporary copy.
        String table = readable.contains(place) ? place : pick(OLD_OUTPUTS);
        add(new Save(scratch, Mode.OVERWRITE, List.of(new Source(table, null), source(table)), List.of(), code()));
        if (random.nextInt(4) == 0) {
          steps.add(new Empty(table));
        }
        add(new Save(table, Mode.OVERWRITE, List.of(new Source(scratch, null)), List.of(), code()));
        if (random.nextBoolean()) {
          steps.add(new Delete(scratch));
          readable.remove(scratch);
        }
      }
      case 2 -> { // A reload.
        if (!readable.contains(place) || random.nextBoolean()) {
          steps.add(new Delete(place));
        } else {
          steps.add(new Empty(place));
        }
        add(new Save(place, Mode.APPEND, List.of(source(place)), List.of(), code()));
      }
      case 3 -> { // Files that are written aside and moved into place.
        String aside = "aside" + steps.size();
        steps.add(new Save(aside, pick(List.of(Mode.APPEND, Mode.OVERWRITE)), List.of(source("")), List.of(), code()));
        String to = pick(List.of("a", "archive"));
        if (random.nextBoolean() && to.equals("a")) {
          steps.add(new Delete(to));
        }
        steps.add(new Move(aside, to));
      }
      case 4 -> { // A loop, over days or over the pages of a service.
        String code = code();
        Mode mode = mode(place);
        int kind = random.nextInt(3);
        for (int turn = 0; turn < 3; turn++) {
          add(new Save(place, mode, kind == 0 ? List.of() : List.of(kind == 1 ? new Source("in3p", turn)
              : new Source(LANDING.get(turn), null)), kind == 0 ? List.of("page" + steps.size() + ":" + turn) : List.of(), code));
        }
      }
      case 5 -> add(new Save(place, mode(place), random.nextBoolean() ? List.of() : List.of(source(place)),
          List.of("row" + steps.size() + ":" + random.nextInt(3)), code()));
      case 6 -> add(new Save(place, Mode.APPEND, List.of(source("")), List.of(), code())); // It may read its own output.
      case 7 -> add(new Save(place, mode(place), List.of(source(place), source(place)), List.of(), code()));
      default -> add(new Save(place, mode(place), List.of(source(place)), List.of(), code()));
    }
  }

  private void add(Save save) {
    steps.add(save);
    if (!readable.contains(save.place())) {
      readable.add(save.place());
    }
  }

  /** Mostly the latest outputs, so that writes depend on each other. */
  private Source source(String except) {
    List<String> places = readable.stream().filter(place -> !place.equals(except)).toList();
    String place = random.nextInt(3) == 0 ? places.get(places.size() - 1) : pick(places);
    return new Source(place, Step.isPartitioned(place) && random.nextInt(3) == 0 ? random.nextInt(3) : null);
  }

  private Mode mode(String place) {
    if (Step.isPartitioned(place) && !Step.isTable(place) && random.nextBoolean()) {
      return Mode.DYNAMIC_OVERWRITE;
    }
    return random.nextInt(8) == 0 ? pick(List.of(Mode.ERROR_IF_EXISTS, Mode.IGNORE)) : pick(List.of(Mode.APPEND, Mode.OVERWRITE));
  }

  private String code() {
    return (char) ('A' + steps.size()) + ".";
  }

  private <T> T pick(List<T> among) {
    return among.get(random.nextInt(among.size()));
  }
}
