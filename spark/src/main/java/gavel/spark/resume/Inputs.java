package gavel.spark.resume;

import org.apache.spark.sql.execution.BaseSubqueryExec;
import org.apache.spark.sql.execution.exchange.Exchange;

/** Names what a stage takes from outside its own operators, for a {@link PlanDigest}. */
interface Inputs {
  /** Gives null to have its fields hashed. */
  Fingerprint ofExchange(Exchange exchange);

  Fingerprint ofSubquery(BaseSubqueryExec subquery);

  /** False before the query has run, when it may not be known which files a scan reads. */
  boolean hasSplits();
}
