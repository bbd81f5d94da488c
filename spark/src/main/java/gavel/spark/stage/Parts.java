package gavel.spark.stage;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.client.Client;
import gavel.spark.client.Journal;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.commons.collections4.ListUtils;

/**
 * A write's auxiliary stages that may be open: those of its shuffles and notes.
 * Their names start with the write's, as in write-0/notes-0.
 */
public final class Parts {
  private static final int CALLS_IN_BATCH = 1000;

  private final Stage write;
  private final Function<Stage, CommitContext> commitContexts;
  private final Set<String> names = new ConcurrentSkipListSet<>();

  public Parts(Stage write, Function<Stage, CommitContext> commitContexts) {
    this.write = write;
    this.commitContexts = commitContexts;
  }

  public Stage write() {
    return write;
  }

  public String tag() {
    return write.tag();
  }

  public Journal journal() {
    return write.lease().journal();
  }

  public long epoch() {
    return write.lease().epoch();
  }

  /** Adds a part that an earlier driver left open. */
  public void add(String name) {
    names.add(name);
  }

  public boolean has(String name) {
    return names.contains(name);
  }

  public Stage stage(String name) {
    return new Stage(write.lease(), write.name() + "/" + name);
  }

  /** Starts a part's stage, or starts it again and keeps its committed slots. */
  public CommitContext open(String name, int partitions, String fingerprint) {
    names.add(name);
    CommitContext commitContext = commitContexts.apply(stage(name));
    stage(name).start(commitContext.stageAttempt(), partitions, fingerprint, false);
    return commitContext;
  }

  public Set<String> fingerprints() {
    return callForEach("getStage", Client.object().put("job", write.lease().job()).put("pageSize", 1)).stream()
        .map(stage -> stage.path("fingerprint").asText()).collect(Collectors.toSet());
  }

  /** Ends every part. If one fails to end, the next driver ends it. */
  public void end() {
    callForEach("endStage", write.lease().request());
    names.clear();
  }

  /** The reply to a call that fails is empty. */
  private List<JsonNode> callForEach(String method, ObjectNode request) {
    List<JsonNode> replies = new ArrayList<>();
    for (List<String> some : ListUtils.partition(List.copyOf(names), CALLS_IN_BATCH)) {
      ObjectNode batch = Client.object();
      ArrayNode calls = batch.putArray("calls");
      some.forEach(name -> calls.addObject().set(method, request.deepCopy().put("stage", stage(name).name())));
      write.lease().client().call("Batch", batch).path("results").forEach(result -> replies.add(result.path(method)));
    }
    return replies;
  }
}
