package gavel.spark.stage;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.client.Lease;
import gavel.spark.rule.Digest;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;

/** The driver's calls about one Gavel stage. */
public record Stage(Lease lease, String name) {
  public static final String OPEN = "STAGE_STATE_OPEN";
  public static final String SEALED = "STAGE_STATE_SEALED";
  public static final String PUBLISHED = "STAGE_STATE_PUBLISHED";
  public static final String ENDED = "STAGE_STATE_ENDED";
  private static final String ABORTED = "STAGE_STATE_ABORTED";
  /** The reason that tells a driver's abort from an operator's. */
  private static final String WITHDRAWN = "withdrawn by its driver before it changed the output";

  /** The attempt that a partition's output comes from. */
  public record Winner<M>(int partition, Attempt attempt, M manifest) {
    static <M> Winner<M> of(JsonNode slot, Class<M> manifest) throws IOException {
      return new Winner<>(slot.path("partition").asInt(), Attempt.of(slot.path("attempt")),
          Codec.decode(slot.path("manifest").binaryValue(), manifest));
    }
  }

  /** Differs for every stage of every run on every cluster. */
  public String tag() {
    return tag(lease.client().cluster(), lease.runId(), name);
  }

  public static String tag(String cluster, long runId, String stage) {
    return Digest.of(cluster + " " + runId + " " + stage);
  }

  public JsonNode describe() {
    return lease.client().call("GetStage", read().put("pageSize", 1));
  }

  public void start(int stageAttempt, int partitions, String fingerprint, boolean reset) {
    expect(OPEN, lease.client().call("StartStage", write().put("stageAttempt", stageAttempt)
        .put("partitions", partitions).put("fingerprint", fingerprint).put("reset", reset)));
  }

  /** Fails unless every page was read in that state, under this driver's epoch or an earlier one. */
  public <M> List<Winner<M>> winners(String state, Class<M> manifest) throws IOException {
    List<Winner<M>> winners = new ArrayList<>();
    for (JsonNode page : lease.client().pages("GetStage", read())) {
      expect(state, page);
      if (page.path("epoch").asLong() > lease.epoch()) {
        throw new IllegalStateException("This driver was fenced: another has Gavel job " + lease.job());
      }
      for (JsonNode slot : page.path("slots")) {
        winners.add(Winner.of(slot, manifest));
      }
    }
    return winners;
  }

  public void discard(Winner<?> winner) {
    lease.client().call("DiscardOutput",
        write().put("partition", winner.partition()).set("attempt", winner.attempt().json()));
  }

  /** Gives the first plan that any driver sealed the stage with. */
  public byte[] seal(byte[] plan) throws IOException {
    return lease.client().call("SealStage", write().put("plan", plan)).path("plan").binaryValue();
  }

  public void end(byte[] result) {
    expect(PUBLISHED, lease.client().call("EndStage", write().put("result", result)));
  }

  /** Aborts a sealed stage that has not changed its output. */
  public void withdraw() {
    expect(ABORTED, lease.client().call("AbortStage", write().put("reason", WITHDRAWN)));
  }

  /** Whether that stage is published, or has stopped with nothing to publish. Its staged files are then no longer needed. */
  public static boolean isOver(Client client, String job, String stage) {
    JsonNode described = client.call("GetStage", Client.object().put("job", job).put("stage", stage).put("pageSize", 1));
    return Set.of(PUBLISHED, ENDED).contains(described.path("state").asText()) || isWithdrawn(described);
  }

  public static boolean isWithdrawn(JsonNode described) {
    return described.path("abortReason").asText().equals(WITHDRAWN);
  }

  /** Ends an open stage without publishing it. */
  public void abandon() {
    expect(ENDED, lease.client().call("EndStage", write()));
  }

  private void expect(String state, JsonNode reply) {
    if (!reply.path("state").asText().equals(state)) {
      throw new IllegalStateException("Stage " + name + " of Gavel job " + lease.job() + " is "
          + reply.path("state").asText() + ", not " + state + ": another driver or an operator has changed it");
    }
  }

  private ObjectNode read() {
    return Client.object().put("job", lease.job()).put("stage", name);
  }

  private ObjectNode write() {
    return lease.request().put("stage", name);
  }
}
