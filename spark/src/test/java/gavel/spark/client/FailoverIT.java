package gavel.spark.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.harness.Await;
import gavel.spark.harness.GavelCluster;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** No try can time out in these tests, so a call leaves the paused leader only because it has found the new one. */
@Timeout(value = 300, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class FailoverIT {
  private static final Duration NEVER = Duration.ofHours(1);

  @ParameterizedTest(name = "secured: {0}")
  @ValueSource(booleans = {false, true})
  void callsLeaveAPausedLeaderAndTheDriverKeepsItsJob(boolean secured) throws Exception {
    try (GavelCluster gavel = new GavelCluster(secured)) {
      Credentials credentials = secured ? Credentials.read(gavel.keys("driver")) : null;
      Client client = new Client(gavel.servers(), NEVER, credentials, NEVER);
      try (Lease lease = acquire(client)) {
        int leader = gavel.leader();
        ObjectNode list = Client.object().put("job", lease.job());
        list.put("afterRevision", client.call("ListHosts", list).path("revision").asLong()).put("wait", Client.duration(NEVER));
        gavel.pause(leader);

        FutureTask<JsonNode> poll = new FutureTask<>(() -> client.call("ListHosts", list, NEVER, NEVER));
        Thread poller = new Thread(poll);
        poller.start();
        Await.until("the long poll to begin", () -> poll.isDone() || isAwaitingResponse(poller));
        client.call("RenewJob", lease.request());
        gavel.client().call("ExcludeHost", Client.object().put("host", "h"));
        assertEquals("h", poll.get().path("hosts").path(0).path("host").asText());

        gavel.resume(leader);
        assertTrue(assertThrows(IllegalStateException.class, () -> acquire(client)).getMessage().contains("still running"));
      }
    }
  }

  @Test
  void aNewClientLeavesAPausedLeaderWithinTheTlsHandshake() throws Exception {
    try (GavelCluster gavel = new GavelCluster(true)) {
      int leader = gavel.leader();
      List<String> addresses = Arrays.asList(gavel.servers().split(","));
      Collections.rotate(addresses, -leader);
      Collections.swap(addresses, 1, 2); // In a new order, so that nothing is known from the harness's own client.
      gavel.pause(leader);
      Client client = new Client(String.join(",", addresses), NEVER, Credentials.read(gavel.keys("driver")), NEVER);
      assertTrue(client.call("ListJobs", Client.object()).path("jobs").isArray());
    }
  }

  private static Lease acquire(Client client) throws InterruptedException {
    return Lease.acquire(client, "job", NEVER, Duration.ofSeconds(1), Client.object());
  }

  private static boolean isAwaitingResponse(Thread thread) {
    return Arrays.stream(thread.getStackTrace()).anyMatch(frame -> frame.getMethodName().equals("awaitEnd"));
  }
}
