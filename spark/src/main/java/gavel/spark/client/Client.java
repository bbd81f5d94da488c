package gavel.spark.client;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.Serializable;
import java.math.BigDecimal;
import java.net.HttpURLConnection;
import java.net.http.HttpResponse;
import java.net.http.HttpTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;

/**
 * Gavel's JSON API. Every call is safe to repeat, so it goes from server to server until one answers or time is up.
 * It leaves a silent leader as soon as another server names a new one.
 * Safe for many threads. A serialized copy stays pinned to the same cluster.
 */
public final class Client implements Serializable {
  private static final long serialVersionUID = 1;
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Duration TRY_TIMEOUT = Duration.ofSeconds(3);
  private static final long MAX_TRY_MILLIS = 24_000;
  private static final long MAX_PAUSE_MILLIS = 250;
  /** The error codes that mean Gavel refused the call. Any other error, such as a proxy's, says nothing about the call. */
  private static final Set<String> REFUSALS =
      Set.of("invalid_argument", "not_found", "failed_precondition", "resource_exhausted", "unauthenticated",
          "permission_denied");

  private final List<String> addresses;
  private final Duration patience;
  private final Duration tryTimeout;
  private final Credentials credentials;
  private volatile String cluster = "";

  /** Takes comma-separated HOST:PORT addresses, and how long a call may go unanswered. */
  public Client(String servers, Duration patience) {
    this(servers, patience, null);
  }

  /** The same, for a secured cluster unless the credentials are null. */
  public Client(String servers, Duration patience, Credentials credentials) {
    this(servers, patience, credentials, TRY_TIMEOUT);
  }

  /** The same, with how long the first server has to answer before the next is tried. */
  Client(String servers, Duration patience, Credentials credentials, Duration tryTimeout) {
    this.credentials = credentials;
    this.addresses = Arrays.stream(servers.split(",", -1)).map(String::trim).distinct().toList();
    this.patience = patience;
    this.tryTimeout = tryTimeout;
    for (String server : addresses) {
      if (!server.matches("[^/@\\s]+:\\d{1,5}")) {
        throw new IllegalArgumentException("A Gavel server's address is HOST:PORT, not \"" + server + "\"");
      }
    }
  }

  /** An empty request. */
  public static ObjectNode object() {
    return JSON.createObjectNode();
  }

  /** A duration as the API spells it. */
  public static String duration(Duration duration) {
    return BigDecimal.valueOf(duration.toMillis(), 3).toPlainString() + "s";
  }

  /** The id of the cluster that first answered. The client accepts replies only from it, or from a rebuild of it. */
  public String cluster() {
    return lineage(cluster);
  }

  /** A rebuilt cluster adds a dash and a rising number to its id. */
  private static String lineage(String id) {
    return id.replaceFirst("-\\d+$", "");
  }

  private static boolean replaces(String later, String earlier) {
    return lineage(later).equals(lineage(earlier))
        && (later.length() == earlier.length() ? later.compareTo(earlier) > 0 : later.length() > earlier.length());
  }

  /**
   * Calls a method of CoordinatorService.
   *
   * @throws RefusedException if Gavel said no
   * @throws UnreachableException if no answer came in time, so that the call may or may not take effect
   */
  public JsonNode call(String method, ObjectNode request) {
    return call(method, request, Duration.ZERO, patience);
  }

  /** The same, for a request that the server may hold for {@code wait}, and that may go unanswered for {@code patience}. */
  public JsonNode call(String method, ObjectNode request, Duration wait, Duration patience) {
    long deadline = System.nanoTime() + patience.plus(wait).toNanos();
    Servers servers = Servers.at(addresses);
    byte[] json = encode(request);
    Servers.Try failed = null;
    long timeoutMillis = tryTimeout.toMillis();
    for (int tries = 0; ; tries++) {
      Servers.Try current = servers.begin(failed, new Call(method, json, cluster, credentials, wait, tryTimeout), timeoutMillis);
      Exchange exchange = current.exchange();
      try {
        HttpResponse<byte[]> response = servers.await(exchange);
        JsonNode answer = accept(method, response);
        Leadership leadership = Leadership.of(response.headers());
        pin(leadership.cluster());
        servers.answered(exchange.address(), leadership);
        return answer;
      } catch (IOException e) {
        // One broken connection is no reason to leave the leader, which may have closed an idle connection.
        failed = tries == 0 && exchange.hasBroken() ? null : current;
        if (exchange.isAbandoned()) {
          continue; // No pause, since a driver has only a moment to attend its job again.
        }
        if (System.nanoTime() - deadline >= 0) {
          throw new UnreachableException("Gavel could not be reached at " + String.join(",", addresses) + " for "
              + duration(patience) + " (" + method + " to " + exchange.address() + ": " + e + ")", e);
        }
        if (e instanceof HttpTimeoutException) { // A large message on a slow network needs longer.
          long limitMillis = Math.min(MAX_TRY_MILLIS, Duration.ofNanos(deadline - System.nanoTime()).toMillis());
          timeoutMillis = Math.max(tryTimeout.toMillis(), Math.min(2 * timeoutMillis, limitMillis));
        }
      }
      try {
        Thread.sleep(Math.min(MAX_PAUSE_MILLIS, 20L * tries));
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new UnreachableException("Interrupted while waiting for Gavel to answer " + method, e);
      }
    }
  }

  /** Every page of a list. */
  public List<JsonNode> pages(String method, ObjectNode request) {
    List<JsonNode> pages = new ArrayList<>();
    String token = "";
    do {
      JsonNode page = call(method, request.deepCopy().put("pageToken", token));
      pages.add(page);
      token = page.path("nextPageToken").asText();
    } while (!token.isEmpty());
    return pages;
  }

  private static byte[] encode(ObjectNode request) {
    try {
      return JSON.writeValueAsBytes(request);
    } catch (JsonProcessingException e) {
      throw new IllegalArgumentException("The request cannot be written as JSON", e);
    }
  }

  /** Gives the answer, or throws the refusal. An IOException means that the reply is neither. */
  private JsonNode accept(String method, HttpResponse<byte[]> response) throws IOException {
    int status = response.statusCode();
    JsonNode body = JSON.readTree(response.body());
    if (status != HttpURLConnection.HTTP_OK) {
      String message = body.path("message").asText();
      if (!REFUSALS.contains(body.path("code").asText())) {
        throw new IOException("HTTP " + status + " " + message);
      }
      throw new RefusedException(method, response.headers().firstValue("Gavel-Reason").orElse(null), message);
    }
    if (!body.isObject()) {
      throw new IOException("the reply is cut short");
    }
    return body;
  }

  private synchronized void pin(String answered) throws IOException {
    if (answered.isEmpty() || !(cluster.isEmpty() || cluster.equals(answered) || replaces(answered, cluster))) {
      throw new IOException("the reply is not from this Gavel cluster");
    }
    cluster = answered;
  }
}
