package gavel.spark.resume;

import org.apache.spark.sql.execution.BaseSubqueryExec;
import org.apache.spark.sql.execution.exchange.Exchange;

/** Gives a {@link PlanDigest} the fingerprints of a stage's inputs: its exchanges and subqueries. */
interface Inputs {
  /**
   * Returns null if the exchange's own fields are to be hashed instead.
   *
   * @param readTwice whether several tasks may read the same partition
   */
  Fingerprint ofExchange(Exchange exchange, boolean readTwice);

  Fingerprint ofSubquery(BaseSubqueryExec subquery);

  /** False before the query has run, when it may not be known which files a scan reads. */
  boolean hasSplits();
}
