package gavel.spark.hosts;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.client.Lease;
import gavel.spark.client.RefusedException;
import gavel.spark.client.UnreachableException;
import java.time.Duration;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Sends the reports on hosts that the application does not wait for. */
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

  /** Like {@link #send}, but makes one call for each item, all in one batch. {@code field} is the method's name in a batch. */
  <T> void sendAll(String field, List<T> items, BiConsumer<T, ObjectNode> fill) {
    if (items.isEmpty()) {
      return;
    }
    ObjectNode batch = Client.object();
    for (T item : items) {
      ObjectNode request = lease.request();
      fill.accept(item, request);
      batch.withArray("calls").addObject().set(field, request);
    }
    try {
      List<JsonNode> errors = lease.client().call("Batch", batch, Duration.ZERO, PATIENCE).findValues("error");
      if (!errors.isEmpty()) {
        LOG.warn("Gavel refused {} calls of {}, the first with {}", errors.size(), field, errors.get(0));
      }
    } catch (RefusedException e) {
      LOG.warn(e.getMessage());
    }
  }
}
