package gavel.spark.resume;

import org.apache.spark.sql.execution.BaseSubqueryExec;
import org.apache.spark.sql.execution.exchange.Exchange;

/** Names what a stage takes from outside its own operators, for a {@link PlanDigest}. */
interface Inputs {
  /**
   * Gives null to have its fields hashed.
   *
   * @param readTwice whether several tasks may read the same partition
   */
  Fingerprint ofExchange(Exchange exchange, boolean readTwice);

  Fingerprint ofSubquery(BaseSubqueryExec subquery);

  /** False before the query has run, when it may not be known which files a scan reads. */
  boolean hasSplits();
}
