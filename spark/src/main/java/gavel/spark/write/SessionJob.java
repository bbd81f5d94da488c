package gavel.spark.write;

import gavel.spark.rule.Choices;
import gavel.spark.rule.Decision;
import gavel.spark.rule.Finished;
import gavel.spark.rule.Target;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SparkSession;

/**
 * The job as one session sees it.
 *
 * @param session as in {@link gavel.spark.rule.Write}
 */
record SessionJob(Run run, String session, Choices choices) {
  static SessionJob of(SparkSession session) {
    Runs runs = Writes.current().runs();
    return new SessionJob(runs.of(session), runs.sessionOf(session), Choices.read(session.sessionState().conf()::getConfString));
  }

  List<Finished> candidates(Path output, Target target) {
    return run.ledger().withHistory(history -> Decision.candidates(session, Ledger.place(output), target, history, choices));
  }

  boolean hasCandidates(Path output, Target target) {
    return !candidates(output, target).isEmpty();
  }
}
