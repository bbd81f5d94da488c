package gavel.spark.publish;

import gavel.spark.client.Lease;
import gavel.spark.rule.Paths;
import gavel.spark.stage.Attempt;
import gavel.spark.store.Store;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;

/** A job of a script, with what its drivers have done. */
final class ScriptJob {
  /** A file as it should be in the output. */
  record Won(String name, String content) {}

  final String name;
  /** Its name in Gavel, since all schedules share a cluster. */
  final String id;
  final String mode;
  final List<String> files;
  /** Null unless it writes another job's bytes. */
  final ScriptJob repeats;
  /** By the script's name for the file: the last attempt that Gavel let commit it. */
  final Map<String, Won> winners = new ConcurrentHashMap<>();
  final Set<String> tags = ConcurrentHashMap.newKeySet();
  /** The lease of its latest driver. */
  Lease lease;

  ScriptJob(String name, String mode, List<String> files, ScriptJob repeats) {
    this.name = name;
    this.id = name + "-" + Nonces.next();
    this.mode = mode;
    this.files = files;
    this.repeats = repeats;
  }

  /** Spark's name, with the script's as its extension. */
  Won file(Layout layout, int partition, Attempt attempt) {
    String file = files.get(partition);
    return new Won(directoryOf(file) + layout.fileName(partition, attempt) + "." + Store.name(file),
        repeats != null ? repeats.winners.get(file).content() : name + " " + file + " " + attempt.name());
  }

  /** Whether a path, in the output or in staging, is that of a script's file. Checksums are not. */
  static boolean standsFor(String path, String file) {
    return path.matches("(.*/)?\\Q" + directoryOf(file) + "\\E(part-[^/]*\\.)?\\Q" + Store.name(file) + "\\E");
  }

  private static String directoryOf(String file) {
    return file.contains("/") ? Paths.parent(file) + "/" : "";
  }

  /** The winners' content, by their names in the output. */
  Map<String, String> output() {
    return winners.values().stream().collect(Collectors.toMap(Won::name, Won::content));
  }
}
