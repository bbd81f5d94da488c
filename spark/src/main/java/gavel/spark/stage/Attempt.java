package gavel.spark.stage;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;

/** One run of a task. Its stage attempt counts this driver's starts of Gavel stages, and is not Spark's. */
public record Attempt(long epoch, int stageAttempt, int number) {
  static Attempt of(JsonNode json) {
    return new Attempt(json.path("epoch").asLong(), json.path("stageAttempt").asInt(), json.path("number").asInt());
  }

  ObjectNode json() {
    return Client.object().put("epoch", epoch).put("stageAttempt", stageAttempt).put("number", number);
  }

  public String name() {
    return epoch + "-" + stageAttempt + "-" + number;
  }
}
