package gavel.spark.hosts;

import gavel.spark.client.Lease;
import org.apache.spark.SparkContext;

/** Where following Gavel's hosts joins the driver's life. It does nothing yet. */
public final class Hosts implements AutoCloseable {
  /** Runs before the scheduler exists, so {@code spark.conf()} can still be changed. */
  public Hosts(SparkContext spark, Lease lease) {}

  /** Runs once the scheduler exists, before any job. */
  public void start() {}

  /** Runs before the lease is released, even if {@link #start} never did. */
  @Override
  public void close() {}
}
