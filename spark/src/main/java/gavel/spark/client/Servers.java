package gavel.spark.client;

import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.http.HttpResponse;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Picks the server for each try, and abandons the tries that wait for a leader which has been replaced.
 *
 * <p>When a server is slow to answer, this class only asks the others who leads. It abandons the try once one of them reports a
 * higher term. Abandoning it sooner would be wrong: a leader that is merely slow would take an abandoned AttendJob for a driver
 * that has died.
 */
final class Servers {
  private static final Logger LOG = LoggerFactory.getLogger(Servers.class);
  private static final long SILENCE_MILLIS = 200;
  /** Shared, because each task has its own copy of the client and should not rediscover a dead server. */
  private static final Map<List<String>, Servers> SHARED = new ConcurrentHashMap<>();

  /** An exchange, and the newest term that was known when its server was picked. */
  record Try(Exchange exchange, long term) {}

  private final List<String> addresses;
  private final Set<Exchange> open = new HashSet<>();
  /** Each server gets one probe at a time, however many tries are overdue. */
  private final Set<String> probed = new HashSet<>();
  private String preferred;
  /** The cluster that {@link #term} belongs to. Terms of different clusters cannot be compared. */
  private String cluster = "";
  private long term;

  private Servers(List<String> addresses) {
    this.addresses = addresses;
    this.preferred = addresses.get(0);
  }

  static Servers at(List<String> addresses) {
    return SHARED.computeIfAbsent(addresses, Servers::new);
  }

  /** Begins a try, which the caller must {@link #await}. It goes to the presumed leader if {@code failed} is null. */
  synchronized Try begin(Try failed, Call call, long timeoutMillis) {
    String address = failed == null || failed.term() != term ? preferred : after(failed.exchange().address());
    Exchange exchange = new Exchange(address, call, timeoutMillis);
    open.add(exchange);
    return new Try(exchange, term);
  }

  private String after(String address) {
    return addresses.get((addresses.indexOf(address) + 1) % addresses.size());
  }

  /** Waits for the response. While it is overdue, the other servers are asked who leads. */
  HttpResponse<byte[]> await(Exchange exchange) throws IOException {
    long millis = exchange.call().hold().toMillis() + SILENCE_MILLIS;
    while (!exchange.awaitEnd(millis)) {
      probeOthers(exchange);
      millis = SILENCE_MILLIS;
    }
    synchronized (this) {
      open.remove(exchange);
    }
    return exchange.awaitResponse();
  }

  /** Learns who leads from a reply that its caller has accepted. */
  synchronized void answered(String address, Leadership reply) {
    if (isOfAnotherCluster(reply)) {
      cluster = reply.cluster();
      term = reply.term();
    }
    followNewLeader(address, reply);
    if (reply.term() == term) {
      preferred = wayToLeader(address, reply);
    }
  }

  private boolean isOfAnotherCluster(Leadership reply) {
    return !cluster.isEmpty() && !cluster.equals(reply.cluster());
  }

  private String wayToLeader(String answered, Leadership reply) {
    return addresses.contains(reply.leader()) ? reply.leader() : answered;
  }

  private synchronized void followNewLeader(String answered, Leadership reply) {
    if (isOfAnotherCluster(reply) || reply.term() <= term) {
      return;
    }
    cluster = reply.cluster();
    term = reply.term();
    preferred = wayToLeader(answered, reply);
    for (Exchange exchange : open) {
      // The new leader and the server that named it work in the new term, so they will still answer their tries.
      if (!exchange.address().equals(preferred) && !exchange.address().equals(answered)) {
        exchange.abandon();
      }
    }
  }

  private synchronized void probeOthers(Exchange overdue) {
    for (String address : addresses) {
      if (!address.equals(overdue.address()) && probed.add(address)) {
        Background.start(() -> probeUntilEnd(address, overdue));
      }
    }
  }

  private void probeUntilEnd(String address, Exchange overdue) {
    try {
      probe(address, overdue.call());
      for (long pauseMillis = SILENCE_MILLIS; !overdue.awaitEnd(pauseMillis); pauseMillis *= 2) {
        probe(address, overdue.call());
      }
    } finally {
      synchronized (this) {
        probed.remove(address);
      }
    }
  }

  private void probe(String address, Call overdue) {
    Exchange probe = new Exchange(address, overdue.probe(), overdue.connectTimeout().toMillis());
    try {
      HttpResponse<byte[]> response = probe.awaitResponse();
      if (response.statusCode() == HttpURLConnection.HTTP_OK) {
        followNewLeader(address, Leadership.of(response.headers()));
      }
    } catch (IOException e) {
      LOG.debug("{} did not say who leads", address, e);
    }
  }
}
