package gavel.spark.client;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.Serializable;
import java.math.BigDecimal;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import javax.net.ssl.HttpsURLConnection;

/**
 * Gavel's JSON API. Every call is safe to repeat, so it goes from server to server until one answers or time is up.
 * Safe for many threads. A serialized copy stays pinned to the same cluster.
 */
public final class Client implements Serializable {
  private static final long serialVersionUID = 1;
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final long TRY_MILLIS = 3_000;
  private static final long MAX_PAUSE_MILLIS = 250;
  /** Any other error, such as a proxy's, says nothing about the call. */
  private static final Set<String> REFUSALS =
      Set.of("invalid_argument", "not_found", "failed_precondition", "resource_exhausted", "unauthenticated",
          "permission_denied");
  /** Shared, because each task has its own copy of the client and should not rediscover a dead server. */
  private static final Map<List<String>, Integer> PREFERRED = new ConcurrentHashMap<>();

  private final List<String> servers;
  private final Duration patience;
  private final Credentials credentials;
  private volatile String cluster = "";

  /** Takes comma-separated HOST:PORT addresses, and how long a call may go unanswered. */
  public Client(String servers, Duration patience) {
    this(servers, patience, null);
  }

  /** The same, for a secured cluster unless the credentials are null. */
  public Client(String servers, Duration patience, Credentials credentials) {
    this.credentials = credentials;
    this.servers = Arrays.stream(servers.split(",", -1)).map(String::trim).toList();
    this.patience = patience;
    for (String server : this.servers) {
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

  /** The id of the cluster that first answered. No other will be heard, but one that was rebuilt in its place. */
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

  /** The same, for a request that the server may hold for {@code wait}, or with another patience. */
  public JsonNode call(String method, ObjectNode request, Duration wait, Duration patience) {
    long deadline = System.nanoTime() + patience.plus(wait).toNanos();
    int first = PREFERRED.getOrDefault(servers, 0);
    for (int tries = 0; ; tries++) {
      int server = (first + tries) % servers.size();
      try {
        return post(server, method, request, (int) (TRY_MILLIS + wait.toMillis()));
      } catch (IOException e) {
        if (System.nanoTime() - deadline >= 0) {
          throw new UnreachableException("Gavel could not be reached at " + String.join(",", servers) + " for "
              + duration(patience) + " (" + method + " to " + servers.get(server) + ": " + e + ")", e);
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

  private JsonNode post(int server, String method, ObjectNode request, int timeoutMillis) throws IOException {
    String scheme = credentials == null ? "http://" : "https://";
    URI uri = URI.create(scheme + servers.get(server) + "/gavel.v1.CoordinatorService/" + method);
    HttpURLConnection http = (HttpURLConnection) uri.toURL().openConnection(Proxy.NO_PROXY);
    if (credentials != null) {
      credentials.secure((HttpsURLConnection) http);
    }
    http.setConnectTimeout((int) TRY_MILLIS);
    http.setReadTimeout(timeoutMillis);
    http.setInstanceFollowRedirects(false);
    http.setDoOutput(true);
    http.setRequestProperty("Content-Type", "application/json");
    if (!cluster.isEmpty()) {
      http.setRequestProperty("Gavel-Cluster", cluster);
    }
    try (OutputStream out = http.getOutputStream()) {
      out.write(JSON.writeValueAsBytes(request));
    }
    int status = http.getResponseCode();
    if (status == HttpURLConnection.HTTP_BAD_REQUEST && http.getContentType() == null && credentials == null) {
      throw new IOException("HTTP 400, as from a secured server: set spark.gavel.credentials");
    }
    JsonNode reply;
    try (InputStream in = status < HttpURLConnection.HTTP_BAD_REQUEST ? http.getInputStream() : http.getErrorStream()) {
      reply = JSON.readTree(in == null ? new byte[0] : in.readAllBytes());
    }
    if (status != HttpURLConnection.HTTP_OK) {
      String message = reply.path("message").asText();
      if (!REFUSALS.contains(reply.path("code").asText())) {
        throw new IOException("HTTP " + status + " " + message);
      }
      throw new RefusedException(method, http.getHeaderField("Gavel-Reason"), message);
    }
    if (!reply.isObject()) {
      throw new IOException("the reply is cut short");
    }
    pin(http.getHeaderField("Gavel-Cluster"));
    int leader = servers.indexOf(String.valueOf(http.getHeaderField("Gavel-Leader")));
    PREFERRED.put(servers, leader >= 0 ? leader : server);
    return reply;
  }

  private synchronized void pin(String answered) throws IOException {
    if (answered == null || !(cluster.isEmpty() || cluster.equals(answered) || replaces(answered, cluster))) {
      throw new IOException("the reply is not from this Gavel cluster");
    }
    cluster = answered;
  }
}
