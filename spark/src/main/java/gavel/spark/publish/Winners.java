package gavel.spark.publish;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.stage.Stage;
import gavel.spark.stage.Stage.Winner;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Reads a stage's winners, with their whole manifests. */
public final class Winners {
  private static final Logger LOG = LoggerFactory.getLogger(Winners.class);

  private Winners() {}

  /** For an open stage. Discards the winners whose files are gone or altered, and gives the rest. */
  public static List<Winner<Manifest>> intact(Stage stage, Destination destination) throws IOException {
    record WinnersFile(int partition, StagedFile file) {}

    Layout layout = Layout.of(destination.path(), stage.tag());
    List<Winner<JsonNode>> committed = stage.winners(Stage.OPEN, JsonNode.class);
    Map<Integer, Winner<Manifest>> intact = new TreeMap<>();
    for (Winner<JsonNode> winner : committed) {
      try {
        intact.put(winner.partition(), whole(winner, destination.store(), layout));
      } catch (LostException e) {
        LOG.debug("A manifest is lost", e);
      }
    }
    List<WinnersFile> files = intact.values().stream()
        .flatMap(winner -> winner.manifest().files().stream().map(file -> new WinnersFile(winner.partition(), file))).toList();
    Parallel.filter(destination.workers(), files, one -> !destination.isStaged(layout, one.file()))
        .forEach(lost -> intact.remove(lost.partition()));
    for (Winner<JsonNode> winner : committed) {
      if (!intact.containsKey(winner.partition())) {
        LOG.warn("Gavel discards partition {} of {}: its staged files are missing or altered", winner.partition(),
            destination.path());
        stage.discard(winner);
      }
    }
    return List.copyOf(intact.values());
  }

  /** The files of a sealed stage, in order of partition. */
  static List<StagedFile> sealedFiles(Stage stage, Store store, Layout layout) throws IOException {
    List<StagedFile> files = new ArrayList<>();
    for (Winner<JsonNode> winner : stage.winners(Stage.SEALED, JsonNode.class)) {
      files.addAll(whole(winner, store, layout).manifest().files());
    }
    return files;
  }

  private static Winner<Manifest> whole(Winner<JsonNode> winner, Store store, Layout layout) throws IOException {
    return new Winner<>(winner.partition(), winner.attempt(),
        Manifest.read(winner.manifest()).whole(winner.attempt(), store, layout));
  }
}
