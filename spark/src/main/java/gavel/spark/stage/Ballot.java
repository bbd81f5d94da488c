package gavel.spark.stage;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.io.Serializable;
import org.apache.spark.TaskContext;

/** What the driver gives its tasks so that they can ask to commit. */
public record Ballot(Client client, String job, String stage, long epoch, int stageAttempt) implements Serializable {
  /** The running task. Spark's attempt numbers restart with each attempt of a stage, and its task ids do not. */
  public Attempt attempt() {
    return new Attempt(epoch, stageAttempt, Math.toIntExact(TaskContext.get().taskAttemptId()));
  }

  /** For when only tasks know the stage's size. The first call empties the stage, and the rest do nothing. */
  public void startStage(int partitions, String fingerprint) {
    client.call("StartStage", Client.object().put("job", job).put("epoch", epoch).put("stage", stage)
        .put("stageAttempt", stageAttempt).put("partitions", partitions).put("fingerprint", fingerprint)
        .put("reset", true));
  }

  /**
   * Gives the partition's winner, once it has one. Whatever happens, the caller must keep its files. The
   * error is an ordinary one, since Spark retries a CommitDeniedException without limit.
   */
  public <M> Winner<M> commit(Object manifest, Class<M> type) throws IOException {
    return commit(TaskContext.getPartitionId(), attempt(), manifest, type);
  }

  public <M> Winner<M> commit(int partition, Attempt attempt, Object manifest, Class<M> type) throws IOException {
    JsonNode reply = client.call("Commit", request(partition, attempt).put("manifest", Codec.encode(manifest)));
    String verdict = reply.path("verdict").asText();
    if (!verdict.equals("VERDICT_GRANTED") && !verdict.equals("VERDICT_OTHER_WON")) {
      throw new IOException("Gavel did not let partition " + partition + " of job " + job + " commit: " + verdict);
    }
    return Winner.of(reply.path("slot"), type);
  }

  /** The winner of the running task's partition, or null. A report of a denied commit changes nothing, and gives the slot. */
  public <M> Winner<M> findWinner(Class<M> type) throws IOException {
    JsonNode slot = client.call("TaskCompleted", request(TaskContext.getPartitionId(), attempt()).put("epoch", epoch)
        .put("reason", "REASON_COMMIT_DENIED")).path("slot");
    return slot.path("committed").asBoolean() ? Winner.of(slot, type) : null;
  }

  private ObjectNode request(int partition, Attempt attempt) {
    return Client.object().put("job", job).put("stage", stage).put("partition", partition).set("attempt", attempt.json());
  }
}
