package gavel.spark.rule;

import gavel.spark.rule.Target.Mode;
import java.util.List;

/**
 * One statement of a generated application. A place is a directory, or a table if its name starts with "t". A row is a
 * text, a colon and the digit of its partition.
 */
public sealed interface Step {
  static boolean isTable(String place) {
    return place.startsWith("t");
  }

  static boolean isPartitioned(String place) {
    return place.endsWith("p");
  }

  /**
   * Writes the union of its sources and of rows from the driver, with its code added to each row's text.
   *
   * @param driverRows a source with no version, or empty
   */
  record Save(String place, Mode mode, List<Source> sources, List<String> driverRows, String code) implements Step {}

  /** A place, or one partition of it if that is not null. */
  record Source(String place, Integer partition) {}

  /** Deletes a directory, or drops a table, if it exists. */
  record Delete(String place) implements Step {}

  /** Deletes the files, as a loader does with its inputs and TRUNCATE with a table's. */
  record Empty(String place) implements Step {}

  /** Moves a directory's files in among those of another. */
  record Move(String from, String to) implements Step {}
}
