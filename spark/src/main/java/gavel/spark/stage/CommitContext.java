package gavel.spark.stage;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.io.Serializable;
import org.apache.spark.TaskContext;

/** What a task needs in order to commit to a stage. The driver makes it, and sends it with the tasks. */
public record CommitContext(Client client, String job, String stage, long epoch, int stageAttempt) implements Serializable {
  /**
   * The running task's attempt. It is numbered by task id, since Spark's attempt numbers restart with each attempt of a stage.
   */
  public Attempt attempt() {
    return new Attempt(epoch, stageAttempt, Math.toIntExact(TaskContext.get().taskAttemptId()));
  }

  /** Starts the stage from a task, when only tasks know its size. The first call empties the stage, and the rest do nothing. */
  public void startStage(int partitions, String fingerprint) {
    client.call("StartStage", Client.object().put("job", job).put("epoch", epoch).put("stage", stage)
        .put("stageAttempt", stageAttempt).put("partitions", partitions).put("fingerprint", fingerprint)
        .put("reset", true));
  }

  /**
   * Commits the running task, and returns the partition's winner, which may be another attempt. Whatever happens, the caller must
   * keep its files. A denial is thrown as an IOException, since Spark retries a CommitDeniedException without limit.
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

  /**
   * The winner of the running task's partition, or null.
   * It asks by reporting a denied commit, which changes nothing and returns the slot.
   */
  public <M> Winner<M> findWinner(Class<M> type) throws IOException {
    JsonNode slot = client.call("TaskCompleted", request(TaskContext.getPartitionId(), attempt()).put("epoch", epoch)
        .put("reason", "REASON_COMMIT_DENIED")).path("slot");
    return slot.path("committed").asBoolean() ? Winner.of(slot, type) : null;
  }

  private ObjectNode request(int partition, Attempt attempt) {
    return Client.object().put("job", job).put("stage", stage).put("partition", partition).set("attempt", attempt.json());
  }
}
