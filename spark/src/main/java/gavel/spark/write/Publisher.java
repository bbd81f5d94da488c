package gavel.spark.write;

import gavel.spark.rule.Paths;
import gavel.spark.stage.Codec;
import gavel.spark.stage.Stage;
import gavel.spark.stage.Stage.Winner;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Seals a stage and carries out its plan, as docs/publishing.md says. Any driver may repeat this from any point.
 *
 * <p>A deposed driver may wake at any line. So whatever could harm newer output is a rename into or out of the driver's
 * own directory, which is made before the seal confirms its epoch, and which its successor removes.
 */
final class Publisher {
  private static final Logger LOG = LoggerFactory.getLogger(Publisher.class);
  private static final String OWN = "publisher-";

  private final Stage stage;
  private final Store store;
  private final Layout layout;
  private final String own;
  private int removed;

  Publisher(Stage stage, Store store, Layout layout) {
    this.stage = stage;
    this.store = store;
    this.layout = layout;
    this.own = layout.staging() + "/" + OWN + stage.lease().epoch();
  }

  /** Publishes by the first plan that the stage was sealed with, which is the proposed one unless another came first. */
  Receipt publish(Plan proposed) throws IOException {
    store.deleteTree(own);
    store.makeDirectories(own);
    store.write(own + "/" + Layout.SUCCESS, new byte[0]);
    store.sync(layout.staging());
    store.sync(Paths.parent(layout.staging()) + "/");
    LOG.debug("Sealing {}", layout.output());
    Plan plan = stage.seal(proposed, Plan.class);
    fenceEarlierDrivers();

    List<Winner<Manifest>> winners = stage.winners(Stage.SEALED, Manifest.class);
    checkFiles(winners);
    List<String> removals = List.of(Codec.decode(store.read(layout.staging() + "/" + plan.removals()), String[].class));
    remove(Layout.SUCCESS);
    remove(Layout.checksum(Layout.SUCCESS));
    for (String file : removals) {
      remove(file);
    }
    Set<String> changed = move(winners);
    for (String directory : ancestors(removals)) {
      if (changed.contains(directory) || !store.deleteIfEmpty(layout.published(directory))) {
        changed.add(directory);
      }
    }
    for (String directory : changed) {
      if (store.exists(layout.published(directory))) {
        store.sync(layout.published(directory));
      }
    }
    LOG.debug("Marking {}", layout.output());
    // HDFS refuses the rename if another of this driver's writes has just marked the same directory.
    if (plan.marker() && !store.rename(own + "/" + Layout.SUCCESS, layout.published(Layout.SUCCESS))
        && !(store.exists(own) && store.exists(layout.published(Layout.SUCCESS)))) {
      throw failure("write " + Layout.SUCCESS);
    }
    store.sync(layout.output());
    store.sync(Paths.parent(layout.output()) + "/");
    stage.end(plan.receipt());
    LOG.debug("Ended {}", layout.output());
    sweep(store, layout);
    return plan.receipt();
  }

  /** Only for a stage that has stopped. The write is done whether or not this works. */
  static void sweep(Store store, Layout layout) {
    try {
      store.deleteTree(layout.staging());
    } catch (IOException e) {
      LOG.warn("Could not delete {}, which is no longer needed: {}", layout.staging(), e.toString());
    }
  }

  private void fenceEarlierDrivers() throws IOException {
    for (String name : store.list(layout.staging()).keySet()) {
      if (name.startsWith(OWN) && Long.parseLong(name.substring(OWN.length())) < stage.lease().epoch()) {
        store.deleteTree(layout.staging() + "/" + name);
      }
    }
  }

  private void checkFiles(List<Winner<Manifest>> winners) throws IOException {
    for (Winner<Manifest> winner : winners) {
      for (Map.Entry<String, Long> file : winner.manifest().files().entrySet()) {
        // In this order, since an earlier driver may move the file between the two looks.
        String staged = layout.staging(winner.attempt()) + "/" + file.getKey();
        if (store.size(staged) != file.getValue() && store.size(layout.published(file.getKey())) != file.getValue()) {
          throw failure("go on: " + staged + " is neither staged nor in place. Put it back, or use a new job name");
        }
      }
    }
  }

  private void remove(String file) throws IOException {
    LOG.debug("Removing {}", layout.published(file));
    if (!store.rename(layout.published(file), own + "/" + removed++) && store.exists(layout.published(file))) {
      throw failure("remove " + file);
    }
  }

  /** Gives the directories that hold the files, with all above them. */
  private Set<String> move(List<Winner<Manifest>> winners) throws IOException {
    Set<String> directories = ancestors(List.of());
    makeDirectory("");
    for (Winner<Manifest> winner : winners) {
      LOG.debug("Moving partition {} to {}", winner.partition(), layout.output());
      for (Map.Entry<String, Long> file : winner.manifest().files().entrySet()) {
        String source = layout.staging(winner.attempt()) + "/" + file.getKey();
        String target = layout.published(file.getKey());
        if (!store.rename(source, target) && store.size(target) != file.getValue()) {
          makeDirectory(Paths.parent(file.getKey()));
          if (!store.rename(source, target) && store.size(target) != file.getValue()) {
            throw failure("move " + source);
          }
        }
      }
      directories.addAll(ancestors(winner.manifest().files().keySet()));
    }
    return directories;
  }

  /** A driver that is deposed between these two steps leaves an empty directory, and nothing worse. */
  private void makeDirectory(String directory) throws IOException {
    if (!store.exists(own)) {
      throw failure("create a directory");
    }
    store.makeDirectories(layout.published(directory));
  }

  /** The directories above the files, children first, without the output's own. */
  private static Set<String> ancestors(Collection<String> files) {
    Set<String> directories = new TreeSet<>(Comparator.reverseOrder());
    for (String file : files) {
      for (String directory = Paths.parent(file); !directory.isEmpty(); directory = Paths.parent(directory)) {
        directories.add(directory);
      }
    }
    return directories;
  }

  private IOException failure(String step) throws IOException {
    return new IOException(store.exists(own) ? "Publishing " + layout.output() + " cannot " + step
        : "This driver was fenced: another has taken over publishing " + layout.output());
  }
}
