package gavel.spark.hosts;

import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Lease;
import gavel.spark.client.RefusedException;
import gavel.spark.client.UnreachableException;
import java.time.Duration;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Tells Gavel things that the application does not wait for. */
record Reporter(Lease lease) {
  private static final Logger LOG = LoggerFactory.getLogger(Reporter.class);
  private static final Duration PATIENCE = Duration.ofSeconds(2);

  /**
   * A refusal is final, and only logged.
   *
   * @throws UnreachableException if the call should be made again later
   */
  void send(String method, UnaryOperator<ObjectNode> fill) {
    try {
      lease.client().call(method, fill.apply(lease.request()), Duration.ZERO, PATIENCE);
    } catch (RefusedException e) {
      LOG.warn(e.getMessage());
    }
  }
}
