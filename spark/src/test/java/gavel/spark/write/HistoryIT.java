package gavel.spark.write;

import static gavel.spark.write.Gate.Action.FAIL;
import static gavel.spark.write.Write.rows;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.client.Client;
import gavel.spark.harness.Await;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** What an operator can learn of an application from Gavel alone. */
class HistoryIT extends OneJvm {
  private void assertRecorded(String kind, String pattern) {
    List<String> messages = new ArrayList<>();
    for (JsonNode event : gavel.client().call("GetHistory", Client.object().put("job", job)).path("events")) {
      if (event.path("kind").asText().equals("EVENT_KIND_" + kind)) {
        messages.add(event.path("message").asText());
      }
    }
    assertTrue(messages.stream().anyMatch(message -> message.matches("(?s)" + pattern)), kind + " " + messages);
  }

  private String status(String field) {
    return new Progress(gavel, job).describe().path(field).asText();
  }

  @Test
  @Tag("sample")
  void aFailedRunAndItsResumption() throws Exception {
    Write write = Write.of("append", path("out"), rows(0));
    driver.write(write, FAIL, 2).fails("stopped by the gate");
    submit();
    assertRecorded("ATTEMPT_FAILED", "An attempt at partition . of stage \"Spark's .* failed on .*");
    assertRecorded("RUN_FAILED", "The run failed: the write to file:.*/out failed: .*");
    assertEquals("file:" + write.path(), status("output"));

    driver.write(write).succeeds();
    submit();
    assertRecorded("NOTE", "Gavel resumes the write to .*: [1-9] of . partitions are already committed");
    assertRecorded("STAGE_PUBLISHED", "Stage \"write-0\" was published");
  }

  @Test
  void aStuckApplicationNamesItsOldestTask() throws Exception {
    Driver.Call held = driver.write(Write.of("append", path("out"), rows(0)), Gate.Action.HOLD, 2);
    Await.until("the wait", () -> status("waitingFor").matches("partition 2 of stage .*, running on .*"));
    held.open();
    held.succeeds();
    Await.until("the end of the wait", () -> status("waitingFor").isEmpty());
  }
}
