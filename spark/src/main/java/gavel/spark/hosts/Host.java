package gavel.spark.hosts;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Instant;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Set;

/**
 * A host as Gavel shows it to this job.
 *
 * @param names its own name, and the aliases that its agent gave
 * @param silent whether its agent fell silent together with most others
 * @param deadline when its drain ends, or null
 * @param bars by executor, with {@link #WHOLE} for the host itself
 */
record Host(String name, Set<String> names, State state, boolean silent, long generation, long drainId, Instant deadline,
    Map<String, Bar> bars) {
  static final String WHOLE = "";
  private static final Set<String> SOFT_CAUSES = Set.of("EXCLUSION_CAUSE_JOB", "EXCLUSION_CAUSE_SILENT");

  enum State { ACTIVE, DECOMMISSIONING, DECOMMISSIONED, LOST }

  /** How strongly tasks are kept away, weakest first. */
  enum Bar {
    NONE,
    /** Ignored when no better executor exists, so that failures never take a job's last host away. */
    SOFT,
    HARD;

    Bar or(Bar other) {
      return compareTo(other) >= 0 ? this : other;
    }
  }

  /** Gavel compares names without case or a final dot. */
  static String canonical(String name) {
    return (name.endsWith(".") ? name.substring(0, name.length() - 1) : name).toLowerCase(Locale.ROOT);
  }

  static Host unmentioned(String name) {
    return new Host(name, Set.of(name), State.ACTIVE, false, 1, 0, null, Map.of());
  }

  static Host parse(JsonNode host) {
    Map<String, Bar> bars = new HashMap<>();
    for (JsonNode exclusion : host.path("exclusions")) {
      Bar bar = SOFT_CAUSES.contains(exclusion.path("cause").asText()) ? Bar.SOFT : Bar.HARD;
      bars.merge(exclusion.path("executor").asText(), bar, Bar::or);
    }
    String name = host.path("host").asText();
    Set<String> names = new HashSet<>(Set.of(name));
    host.path("aliases").forEach(alias -> names.add(alias.asText()));
    return new Host(name, names, State.valueOf(host.path("state").asText().replace("HOST_STATE_", "")),
        host.path("agentState").asText().equals("AGENT_STATE_SILENT"),
        host.path("generation").asLong(), host.path("drainId").asLong(),
        host.hasNonNull("deadline") ? Instant.parse(host.get("deadline").asText()) : null, bars);
  }

  /** Whether any of the host's names is in the set, whose names must be canonical. */
  boolean isAmong(Set<String> others) {
    return names.stream().anyMatch(others::contains);
  }

  Bar bar(String executor) {
    return bars.getOrDefault(WHOLE, Bar.NONE).or(bars.getOrDefault(executor, Bar.NONE));
  }

  boolean gaveNotice() {
    return state == State.DECOMMISSIONING || state == State.DECOMMISSIONED;
  }

  boolean gone() {
    return state == State.DECOMMISSIONED || state == State.LOST;
  }
}
