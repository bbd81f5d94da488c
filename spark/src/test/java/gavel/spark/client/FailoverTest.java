package gavel.spark.client;

import static gavel.spark.client.FakeServer.SILENCE;
import static gavel.spark.client.FakeServer.answer;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import gavel.spark.harness.Await;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.apache.commons.lang3.SerializationUtils;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** No try can time out in these tests, so a call leaves a server only because it has found a new leader. */
@Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
@Tag("sample")
class FailoverTest {
  private static final Duration NEVER = Duration.ofHours(1);
  private static final String PROBE = "Batch";

  private final FakeServer first = new FakeServer(method -> answer(5, ""));
  private final FakeServer second = new FakeServer(method -> answer(6, ""));
  private final FakeServer third = new FakeServer(method -> SILENCE);
  private final Client client = clientOf(first.address(), second.address(), third.address());

  FailoverTest() throws IOException {}

  @AfterEach
  void stop() throws IOException {
    for (FakeServer server : List.of(first, second, third)) {
      server.close();
    }
  }

  private static Client clientOf(String... addresses) {
    return new Client(String.join(",", addresses), NEVER, null, NEVER);
  }

  /** Gives the term of the server that answered. */
  private static long call(Client client) {
    return client.call("GetJob", Client.object()).path("term").asLong();
  }

  private static Future<Long> start(Client client, String method, Duration wait) {
    FutureTask<Long> term = new FutureTask<>(() -> client.call(method, Client.object(), wait, NEVER).path("term").asLong());
    new Thread(term).start();
    return term;
  }

  /** Makes the call as a long poll, which sends no probes however slow the machine is. */
  private static void learnTerm(Client client) {
    assertEquals(5, client.call("GetJob", Client.object(), NEVER, NEVER).path("term").asLong());
  }

  private void freezeLeader() {
    learnTerm(client);
    first.play(method -> SILENCE);
  }

  @Test
  void aSilentLeaderIsLeftAndItsConnectionClosed() throws Exception {
    freezeLeader();
    assertEquals(6, call(client));
    Await.until("the hang-up", () -> first.open() == 0);
    assertEquals(6, call(SerializationUtils.clone(client)));
    assertEquals(2, first.calls("GetJob"), "a task's copy goes straight to the new leader");
  }

  @Test
  void theLeaderThatAFollowerNamesGetsTheCall() {
    freezeLeader();
    second.play(method -> answer(6, third.address()));
    third.play(method -> method.equals(PROBE) ? SILENCE : answer(6, ""));
    assertEquals(6, call(client));
    assertEquals(List.of(0, 1), List.of(second.calls("GetJob"), third.calls("GetJob")));
  }

  @Test
  void aLeaderThatFreezesWithinItsReplyIsLeft() {
    freezeLeader();
    first.play(method -> answer(5, "").replace("}", ""));
    assertEquals(6, call(client));
  }

  @Test
  void aServerThatReadsNothingIsLeftWithinALargeRequest() throws IOException {
    try (ServerSocket deaf = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      Client client = clientOf("127.0.0.1:" + deaf.getLocalPort(), second.address());
      assertEquals(6, client.call("Commit", Client.object().put("manifest", "x".repeat(16 << 20))).path("term").asLong());
    }
  }

  @Test
  void aServerThatTakesNoConnectionIsLeft() throws IOException {
    List<Socket> backlog = new ArrayList<>();
    try (ServerSocket full = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      // With a full backlog, Linux ignores new connections, as a dead machine does.
      assertThrows(SocketTimeoutException.class, () -> {
        while (true) {
          backlog.add(0, new Socket());
          backlog.get(0).connect(full.getLocalSocketAddress(), 200);
        }
      });
      assertEquals(6, call(clientOf("127.0.0.1:" + full.getLocalPort(), second.address())));
    } finally {
      for (Socket socket : backlog) {
        socket.close();
      }
    }
  }

  @Test
  void aLongPollLeavesOnceItsWaitIsOver() throws Exception {
    freezeLeader();
    assertEquals(6, start(client, "ListHosts", Duration.ofMillis(100)).get());
  }

  @Test
  void aLongPollLeavesWithinItsWaitWhenAnotherCallFindsTheNewLeader() throws Exception {
    freezeLeader();
    Future<Long> poll = start(client, "AttendJob", NEVER);
    Await.until("the long poll", () -> first.calls("AttendJob") == 1);
    assertEquals(6, call(SerializationUtils.clone(client)));
    assertEquals(6, poll.get());
  }

  @Test
  void aSlowLeaderIsNotHungUpOn() throws Exception {
    assertLeaderIsAwaitedDespite(answer(5, "an-address-that-the-client-lacks:1"));
  }

  @Test
  void aSlowLeaderThatIsElectedAgainIsNotHungUpOn() throws Exception {
    assertLeaderIsAwaitedDespite(answer(6, first.address()));
  }

  @Test
  void anotherClustersTermIsNoReasonToHangUp() throws Exception {
    assertLeaderIsAwaitedDespite(answer(6, "").replace("one", "two"));
  }

  @Test
  void aFailedProbeIsNoReasonToHangUp() throws Exception {
    assertLeaderIsAwaitedDespite(answer(6, "").replace("200 OK", "503 Service Unavailable"));
  }

  private void assertLeaderIsAwaitedDespite(String replyToProbes) throws Exception {
    learnTerm(client);
    second.play(method -> replyToProbes);
    first.play(method -> {
      Await.until("a second probe, which shows that the first was heard", () -> second.calls(PROBE) >= 2);
      return answer(5, "");
    });
    assertEquals(5, start(client, "AttendJob", Duration.ofMillis(1)).get());
    assertEquals(List.of(1, 0), List.of(first.calls("AttendJob"), second.calls("AttendJob")));
  }

  @Test
  void manyCallsShareOneProbeAndAllHangUp() throws Exception {
    int callers = 16;
    CountDownLatch elected = new CountDownLatch(1);
    freezeLeader();
    second.play(method -> {
      elected.await();
      return answer(6, "");
    });
    third.play(method -> answer(5, first.address()));
    List<Future<Long>> calls = new ArrayList<>();
    for (int i = 0; i < callers; i++) {
      calls.add(start(SerializationUtils.clone(client), "Commit", Duration.ZERO));
    }
    Await.until("every call", () -> first.calls("Commit") == callers);
    int before = third.calls(PROBE);
    Await.until("every call to be overdue", () -> third.calls(PROBE) >= before + 2 && second.calls(PROBE) > 0);
    assertEquals(1, second.calls(PROBE));

    elected.countDown();
    for (Future<Long> call : calls) {
      assertEquals(6, call.get());
    }
    Await.until("every hang-up", () -> first.open() == 0);
  }

  @Test
  void aLongPollIsNoReasonToProbeWithinItsWait() throws Exception {
    freezeLeader();
    second.play(method -> answer(5, first.address()));
    Future<Long> poll = start(client, "ListHosts", NEVER);
    Await.until("the long poll", () -> first.calls("ListHosts") == 1);
    try (FakeServer silent = new FakeServer(method -> SILENCE); FakeServer leader = new FakeServer(method -> answer(1, ""))) {
      assertEquals(1, call(clientOf(silent.address(), leader.address())), "a later call has been overdue meanwhile");
    }
    assertEquals(0, second.calls(PROBE));

    second.play(method -> answer(6, ""));
    call(client);
    assertEquals(6, poll.get());
  }

  @Test
  void aBrokenConnectionToTheNewLeaderDoesNotLeadBackToTheFrozenOne() {
    Client client = clientOf(first.address(), second.address());
    learnTerm(client);
    first.play(method -> SILENCE);
    assertEquals(6, call(client));
    second.play(method -> second.calls(method) == 1 ? null : answer(6, ""));
    assertEquals(6, client.call("Commit", Client.object()).path("term").asLong());
    assertEquals(0, first.calls("Commit"));
  }
}
