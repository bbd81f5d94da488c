package gavel.spark.hosts;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.client.Lease;
import gavel.spark.client.RefusedException;
import gavel.spark.client.UnreachableException;
import gavel.spark.hosts.Host.Bar;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * This driver's latest knowledge of the hosts. One thread calls {@link #catchUp}. Any thread may read, without waiting for Gavel.
 */
final class View {
  private static final Logger LOG = LoggerFactory.getLogger(View.class);
  /** Long enough for an election. */
  private static final Duration PATIENCE = Duration.ofSeconds(8);
  private static final int NAMES_IN_A_WARNING = 10;

  record Change(Host before, Host after) {}

  private final Lease lease;
  /** Held for every change, since a change in the middle of a round of offers could make a stage look unschedulable. */
  private final Object schedulerLock;
  private final Map<String, Host> hosts = new ConcurrentHashMap<>();
  private final Map<String, Host> byAlias = new ConcurrentHashMap<>();
  /** By host, the id of the last drain in which this driver gave the host up. */
  private final Map<String, Long> givenUp = new ConcurrentHashMap<>();
  private long revision;
  private volatile boolean stale;

  View(Lease lease, Object schedulerLock) {
    this.lease = lease;
    this.schedulerLock = schedulerLock;
  }

  /** The host with this name, in any spelling, and the one that has it as an alias. Either may be missing. */
  List<Host> named(String name) {
    String canonical = Host.canonical(name);
    Host own = hosts.get(canonical);
    Host aliased = byAlias.get(canonical);
    if (own == null) {
      return aliased == null ? List.of() : List.of(aliased);
    }
    return aliased == null ? List.of(own) : List.of(own, aliased);
  }

  boolean gaveNotice(String name) {
    return named(name).stream().anyMatch(Host::gaveNotice);
  }

  Collection<Host> all() {
    return hosts.values();
  }

  /** While Gavel cannot be reached, hard bars count as soft, since the driver would not learn that one has been lifted. */
  Bar bar(String name, String executor) {
    Bar bar = Bar.NONE;
    for (Host host : named(name)) {
      bar = bar.or(isGivenUp(host) ? Bar.HARD : host.bar(executor));
    }
    return bar == Bar.HARD && stale ? Bar.SOFT : bar;
  }

  /** Blacklists the host for the rest of this drain, whatever the job's settings. Once released, it may go at any moment. */
  void giveUp(Host host) {
    givenUp.put(host.name(), host.drainId());
  }

  boolean isGivenUp(Host host) {
    return host.drainId() != 0 && givenUp.getOrDefault(host.name(), 0L) == host.drainId();
  }

  /** Asks the servers, if they support it, to leave other jobs out of the hosts in the reply. */
  static ObjectNode ownWaitOnly(Lease lease, ObjectNode request) {
    return lease.featureLevel() >= 2 ? request.put("ownWaitOnly", true) : request;
  }

  /** Fetches the changes since the last call, and waits up to {@code wait} if there are none yet. */
  List<Change> catchUp(Duration wait) {
    List<Host> listed = new ArrayList<>();
    boolean complete = false;
    ObjectNode request = ownWaitOnly(lease, Client.object()).put("job", lease.job()).put("afterRevision", revision)
        .put("wait", Client.duration(wait));
    try {
      JsonNode page;
      do {
        page = lease.client().call("ListHosts", request, wait, PATIENCE);
        complete |= !request.has("pageToken") && page.path("complete").asBoolean();
        page.path("hosts").forEach(host -> listed.add(Host.parse(host)));
        request.put("pageToken", page.path("nextPageToken").asText());
      } while (!page.path("nextPageToken").asText().isEmpty());
      revision = page.path("revision").asLong();
    } catch (RefusedException | UnreachableException e) {
      if (!stale && !Thread.currentThread().isInterrupted()) {
        LOG.warn("The driver cannot get the list of hosts from Gavel. Until it can, blacklisted hosts take tasks if no "
            + "others can. {}", e.getMessage());
      }
      synchronized (schedulerLock) {
        stale = true;
      }
      if (e instanceof RefusedException) {
        LockSupport.parkNanos(wait.toNanos()); // A refusal comes at once, and will come again.
      }
      return List.of();
    }
    List<Change> changes = new ArrayList<>();
    synchronized (schedulerLock) {
      listed.forEach(host -> changes.add(store(host)));
      if (complete) { // Gavel has forgotten the others.
        Set<String> names = listed.stream().map(Host::name).collect(Collectors.toSet());
        hosts.keySet().retainAll(names);
        byAlias.values().removeIf(host -> !names.contains(host.name()));
        givenUp.keySet().retainAll(names);
      }
      stale = false;
    }
    warnOfSilence(changes);
    return changes;
  }

  private Change store(Host host) {
    Host before = Objects.requireNonNullElse(hosts.put(host.name(), host), Host.unmentioned(host.name()));
    host.names().stream().filter(name -> !name.equals(host.name())).forEach(alias -> byAlias.put(alias, host));
    // Drop only the aliases that still point at the old record. A lost alias may already be listed under its new owner.
    before.names().forEach(name -> byAlias.computeIfPresent(name, (alias, owner) -> owner == before ? null : owner));
    return new Change(before, host);
  }

  private static void warnOfSilence(List<Change> changes) {
    List<String> names = changes.stream().filter(change -> change.after.silent() && !change.before.silent())
        .map(change -> change.after.name()).sorted().toList();
    if (!names.isEmpty()) {
      LOG.warn("Most agents fell silent together, so their hosts may be gone. These {} hosts take tasks only if no "
          + "others can: {}{}",
          names.size(), String.join(", ", names.subList(0, Math.min(names.size(), NAMES_IN_A_WARNING))),
          names.size() > NAMES_IN_A_WARNING ? ", ..." : "");
    }
  }
}
