package gavel.spark.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.sun.net.httpserver.HttpServer;
import gavel.spark.harness.Await;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.commons.lang3.SerializationUtils;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("sample")
class ClientTest {
  private static final Duration PATIENT = Duration.ofMinutes(1);

  private final List<HttpServer> servers = new ArrayList<>();
  private final List<String> pins = new CopyOnWriteArrayList<>();
  private volatile String cluster = "one";

  private String serve(int status, String body) throws IOException {
    HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0), 0);
    server.createContext("/", exchange -> {
      if (exchange.getRequestURI().getPath().endsWith("/GetJob")) { // A slow machine adds probes.
        pins.add(String.valueOf(exchange.getRequestHeaders().getFirst("Gavel-Cluster")));
      }
      exchange.getResponseHeaders().add("Content-Type", "application/json");
      exchange.getResponseHeaders().add("Gavel-Cluster", cluster);
      exchange.getResponseHeaders().add("Gavel-Reason", "ERROR_REASON_FENCED");
      exchange.sendResponseHeaders(status, 0);
      exchange.getResponseBody().write(body.getBytes(StandardCharsets.UTF_8));
      exchange.close();
    });
    server.start();
    servers.add(server);
    return "127.0.0.1:" + server.getAddress().getPort();
  }

  @AfterEach
  void stop() {
    servers.forEach(server -> server.stop(0));
  }

  private static JsonNode call(Client client) {
    return client.call("GetJob", Client.object());
  }

  @Test
  void whateverIsNotAnAnswerIsAskedAgainElsewhere() throws IOException {
    Client client = new Client(String.join(",", serve(503, "{\"code\":\"unavailable\"}"), serve(404, "<html>"),
        serve(200, ""), serve(200, "{\"epoch\":"), serve(200, "{\"epoch\":\"7\"}")), PATIENT);
    assertEquals(7, call(client).path("epoch").asLong());
    assertEquals(5, pins.size());
    call(client);
    assertEquals(6, pins.size(), "the server that answered is asked first");
  }

  @Test
  void aRefusalIsFinal() throws IOException {
    Client client = new Client(serve(400, "{\"code\":\"failed_precondition\"}") + "," + serve(200, "{}"), PATIENT);
    assertTrue(assertThrows(RefusedException.class, () -> call(client)).is("FENCED"));
  }

  @Test
  void anotherClusterIsNeverBelieved() throws IOException {
    Client client = new Client(serve(200, "{}"), Duration.ofMillis(100));
    call(client);
    cluster = "two";
    assertThrows(UnreachableException.class, () -> call(client));
    assertEquals(List.of("null", "one"), pins.subList(0, 2));
  }

  @Test
  void aRebuiltClusterIsFollowedAndItsPredecessorIsNot() throws IOException {
    Client client = new Client(serve(200, "{}"), Duration.ofMillis(100));
    for (String next : List.of("one", "one-9", "one-10")) {
      cluster = next;
      call(client);
      assertEquals("one", client.cluster());
    }
    cluster = "one-9";
    assertThrows(UnreachableException.class, () -> call(client));
  }

  @Test
  void copiesOfAClientShareConnections() throws IOException {
    try (FakeServer server = new FakeServer(method -> FakeServer.answer(1, ""))) {
      Client client = new Client(server.address(), PATIENT);
      for (int i = 0; i < 20; i++) {
        call(SerializationUtils.clone(client));
      }
      assertTrue(server.accepted() < 20);
    }
  }

  @Test
  void anInterruptedCallerStillGetsItsAnswer() throws IOException {
    Client client = new Client(serve(200, "{}"), PATIENT);
    Thread.currentThread().interrupt();
    try {
      call(client);
    } finally {
      assertTrue(Thread.interrupted());
    }
  }

  @Test
  void nothingIsSentAgainOnceTimeIsUp() throws IOException {
    try (FakeServer server = new FakeServer(method -> FakeServer.answer(1, ""))) {
      Client client = new Client(server.address(), Duration.ZERO, null, PATIENT);
      call(client);
      server.play(method -> null);
      assertThrows(UnreachableException.class, () -> client.call("Commit", Client.object()));
      assertEquals(1, server.calls("Commit"));
    }
  }

  @Test
  void aTryThatTimesOutWithinTheReplyHangsUp() throws Exception {
    try (FakeServer server = new FakeServer(method -> FakeServer.answer(1, "").replace("}", ""))) {
      Client client = new Client(server.address(), Duration.ZERO, null, Duration.ofMillis(500));
      assertTrue(assertThrows(UnreachableException.class, () -> call(client)).getMessage().contains("timed out"));
      Await.until("the hang-up", () -> server.open() == 0);
    }
  }

  /** The name is in src/test/resources/hosts. */
  @Test
  void aHostNameMayHaveAnUnderscore() throws Exception {
    try (FakeServer server = new FakeServer(method -> FakeServer.answer(7, ""))) {
      Client client = new Client(server.address().replace("127.0.0.1", "gavel_1"), PATIENT);
      assertEquals(7, client.call("GetJob", Client.object()).path("term").asInt());
    }
  }

  @Test
  void badAddressesAreRejectedAtOnce() {
    for (String bad : List.of("", "a", "a:1,", "http://a:1")) {
      assertThrows(IllegalArgumentException.class, () -> new Client(bad, PATIENT), bad);
    }
  }
}
