package gavel.spark.write;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/**
 * A guard against a hazard: a piece of the jar's source, its replacement when the guard is off, and the {@link HazardsIT} case
 * that then fails.
 */
record Guard(String hazard, String file, String on, String off) {
  static final List<Guard> ALL = List.of(
      new Guard("statistics", "resume/MapStage", "return totals == null ? stock", "return true ? stock"),
      new Guard("rangeBounds", "resume/MapStage", "noted != null ? noted :", "false ? noted :"),
      new Guard("rangeBoundsThatWereLost", "resume/MapStage", "save(key + \" \" + bounds", "save(key"),
      new Guard("broadcast", "resume/DriverRows", "if (noted != null)", "if (false)"),
      new Guard("broadcastThatWasLost", "resume/DriverRows", "seen.add((UnsafeRow) row);", ""),
      new Guard("subquery", "resume/Execution", "varyingResult ? new", "false ? new"),
      new Guard("subqueryThatWasLost", "resume/Fingerprints", "new Fingerprint(rows.toString()", "new Fingerprint(\"\""),
      new Guard("missingOutput", "shuffle/SavedShuffle", "attempts.add(winner.attempt().name())", "{ }"),
      new Guard("damagedOutput", "shuffle/CheckedFile", "return (int) crc.getValue();", "return 0;"),
      new Guard("outputsThatVanishWhileTheyAreRead", "resume/Resumption", "files.isEmpty() ||", "true ||"),
      new Guard("outputsThatSparkForgets", "shuffle/SavingWriter", "commitContext.findWinner(MapOutput.class)", "null"),
      new Guard("attemptThatLoses", "shuffle/SavingWriter", "winner.attempt().equals(commitContext.attempt()) ?", "true ?"),
      new Guard("attemptThatLoses", "shuffle/SavingWriter", "retry && retriesMaySkip", "retry"),
      new Guard("coalesce", "resume/Fingerprints", ", TaskGraph.of(rdd)", ""),
      new Guard("seeds", "resume/Draws", "replays ? noted.get(3 + i) :", "false ? 0L :"),
      new Guard("seedsThatWereLost", "resume/PlanDigest", "\"=\" + value", "value instanceof Long ? \"\" : \"=\" + value"),
      new Guard("seedOfALaterWrite", "write/FileWrite", "planned.draws().useSeeds();", "Draws.forget();"),
      new Guard("seedOfAnEarlierAction", "resume/Seeds", "USED.computeIfAbsent(seed, unused ->", "USED.compute(seed, (a, b) ->"),
      new Guard("seedThatSparkHides", "resume/PlanDigest", "add(Fields.get(SampleExec.class, sample, \"resolvedSeed\"));", ""),
      new Guard("clock", "resume/Draws", "replays && setsClock", "false && setsClock"),
      new Guard("clockThatWouldHideNewRows", "resume/Resumption", " + \" \" + input", ""),
      new Guard("clockOfTheSameDriver", "resume/Draws", " && Long.parseLong(note.get(0)) != epoch", ""),
      new Guard("clockThatWasReadBefore", "resume/Draws", "setsClock && !Clock.wasRead()", "setsClock"),
      new Guard("groupsThatTwoTasksFinish", "resume/Repeatable", " && !readTwice", ""),
      new Guard("tasksThatWaitForAHost", "shuffle/SavedShuffleRDD", "!host.equals(ShuffleFiles.LOCATION.host())", "true"),
      new Guard("topRowsThatTasksShare", "resume/PlanDigest", "TakeOrderedAndProjectExec && inCrossJoin",
          "TakeOrderedAndProjectExec && false"),
      new Guard("observation", "resume/PlanDigest", "plan instanceof WholeStageCodegenExec ||",
          "plan instanceof WholeStageCodegenExec || plan instanceof CollectMetricsExec ||"),
      new Guard("accumulator", "resume/UserCode", "throw new NotRepeatable(ACCUMULATES);", "return null;"),
      new Guard("cache", "resume/PlanDigest", "obstacles.add(\"it reads a cache\");", ""),
      new Guard("cacheThatOutlivesTheWrite", "resume/Execution", "own -> own == node", "own -> true"),
      new Guard("encryption", "resume/Fingerprints", "spark.getBoolean(\"spark.io.encryption.enabled\", false)", "false"),
      new Guard("anotherCodec", "resume/Fingerprints", "digest.add(spark.get(key, \"\"))", "{ }"),
      new Guard("dynamicPruning", "resume/PlanDigest", "inputs.hasSplits() ? scan", "false ? scan"),
      new Guard("stagesThatAreAlike", "resume/Execution", "getAndIncrement()", "get()"),
      new Guard("orderOfStages", "resume/StageOrder", "noted == null ||", "true ||"),
      new Guard("orderOfAnotherPlan", "resume/StageOrder", "!waiting.isEmpty() && running == 0", "false"),
      new Guard("shuffleThatIsNotSaved", "resume/Repeatable", "varies(part) && ", "false && "));

  /** The file's source, with the guard off. */
  String sourceWithout() throws IOException {
    String source = Files.readString(Path.of("src/main/java/gavel/spark", file + ".java"));
    if (!source.contains(on)) {
      throw new IllegalStateException(file + " no longer has " + on);
    }
    return source.replace(on, off);
  }
}
