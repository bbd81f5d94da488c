package gavel.spark.rule;

import gavel.spark.rule.Step.Save;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/**
 * What happens between two attempts.
 *
 * @param step the step whose code, rows or output it concerns
 * @param place the landing directory that it concerns
 */
record Change(Kind kind, int step, String place, int partition) {
  enum Kind { NOTHING, FILE_ARRIVES, FILE_IS_CORRECTED, FILE_IS_WITHDRAWN, CODE_CHANGES, DRIVER_ROWS_CHANGE, OUTPUT_IS_DELETED }

  static Change random(Random random, int steps) {
    Kind kind = random.nextInt(5) == 0 ? Kind.FILE_ARRIVES : Kind.values()[random.nextInt(Kind.values().length)];
    return new Change(kind, random.nextInt(steps), Generator.LANDING.get(random.nextInt(3)), random.nextInt(3));
  }

  Change none() {
    return new Change(Kind.NOTHING, step, place, partition);
  }

  static String file(String place, String name, int partition) {
    return (Step.isPartitioned(place) ? "p=" + partition + "/" : "") + name + partition + ".json";
  }

  List<Step> applyTo(List<Step> steps) {
    List<Step> changed = new ArrayList<>(steps);
    if (steps.get(step) instanceof Save save && kind == Kind.CODE_CHANGES) {
      changed.set(step, new Save(save.place(), save.mode(), save.sources(), save.driverRows(), "new" + save.code()));
    } else if (steps.get(step) instanceof Save save && kind == Kind.DRIVER_ROWS_CHANGE && !save.driverRows().isEmpty()) {
      changed.set(step, new Save(save.place(), save.mode(), save.sources(), List.of("changed:" + partition), save.code()));
    }
    return changed;
  }

  void applyTo(Machine machine, List<Step> steps) throws Exception {
    switch (kind) {
      case FILE_ARRIVES -> machine.put(place, file(place, "late", partition), List.of("late:" + partition));
      // In a directory without partitions, the corrected row may also get another partition value.
      case FILE_IS_CORRECTED -> machine.put(place, file(place, "first", partition),
          List.of("corrected:" + (Step.isPartitioned(place) ? partition : step % 3)));
      case FILE_IS_WITHDRAWN -> machine.deleteFile(place, file(place, "first", partition));
      case OUTPUT_IS_DELETED -> {
        if (steps.get(step) instanceof Save save && !Step.isTable(save.place())
            && !Generator.OLD_OUTPUTS.contains(save.place())) {
          machine.delete(save.place());
        }
      }
      default -> { }
    }
  }
}
