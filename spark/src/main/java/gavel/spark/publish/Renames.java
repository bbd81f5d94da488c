package gavel.spark.publish;

import gavel.spark.publish.Changes.Removal;
import gavel.spark.rule.Paths;
import gavel.spark.stage.Attempt;
import gavel.spark.store.Store;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * An output on a file system. A file is placed by a rename, which cannot be repeated since its source is gone. An old file
 * is removed by a rename into the entry's bin, which cannot be repeated once the bin is gone.
 */
final class Renames extends Destination {
  private static final Logger LOG = LoggerFactory.getLogger(Renames.class);
  /** A move is tried again, since a late driver may delete the target's directory while it is empty. */
  private static final int MOVE_TRIES = 3;

  private final Store store;

  Renames(Path output, Store store) {
    super(output, store);
    this.store = store;
  }

  /** One, since other threads would lack the caller's Hadoop user. */
  @Override
  int workers() {
    return 1;
  }

  @Override
  boolean isCostlyToCheck() {
    return false;
  }

  @Override
  public void probe(Layout layout) throws IOException {
    String probe = log().entryDirectory(0, Nonces.next());
    try {
      if (store.exists(log().directory())) {
        store.makeDirectories(probe);
        store.deleteTree(probe);
      }
    } catch (IOException e) {
      throw new IOException("Whoever writes to " + path() + " must be able to write in " + log().directory()
          + " and the two directories in it: " + e, e);
    }
  }

  @Override
  public void open(Layout layout) throws IOException {
    store.makeDirectories(layout.staging());
  }

  @Override
  public String attemptDirectory(Layout layout, Attempt attempt) {
    return layout.staging(attempt.name());
  }

  @Override
  public List<StagedFile> stage(Layout layout, Attempt attempt) throws IOException {
    String directory = attemptDirectory(layout, attempt);
    List<String> names = store.files(directory, name -> false);
    List<StagedFile> files = new ArrayList<>();
    for (String name : names) {
      store.sync(directory + "/" + name);
      files.add(new StagedFile(name, store.size(directory + "/" + name), null));
    }
    if (files.stream().anyMatch(file -> file.size() == Store.MISSING)) {
      throw new IOException("A file in " + directory + " has vanished");
    }
    if (!names.isEmpty()) {
      syncAbove(directory, names);
    }
    return files;
  }

  @Override
  public void discard(Layout layout, Attempt attempt, List<String> files) throws IOException {
    store.deleteTree(attemptDirectory(layout, attempt));
  }

  private static String source(Layout layout, StagedFile file) {
    return layout.staging(file.attempt()) + "/" + file.name();
  }

  @Override
  boolean isStaged(Layout layout, StagedFile file) throws IOException {
    return store.size(source(layout, file)) == file.size();
  }

  @Override
  boolean isPlaced(Layout layout, StagedFile file) throws IOException {
    return store.size(layout.published(file.name())) == file.size();
  }

  @Override
  LostException lost(Layout layout, StagedFile file) {
    return new LostException(source(layout, file) + " is neither staged nor in place");
  }

  @Override
  Changes prepare(Layout layout, String entryDirectory, List<StagedFile> files, List<String> removals) throws IOException {
    if (store.exists(layout.staging())) {
      store.sync(layout.staging());
    }
    if (!store.exists(log().directory()) && store.exists(layout.output())) {
      shareLog(layout);
    }
    store.makeDirectories(entryDirectory + "/_bin");
    return new Changes(files, removals.stream().map(name -> new Removal(name, null)).toList(), null, addWitness(layout));
  }

  /** Gives the log the output's permissions and group, since whoever may write to the output will need to append. */
  private void shareLog(Layout layout) throws IOException {
    for (String directory : log().directories()) {
      store.makeDirectories(directory);
      try {
        store.copyAccess(layout.output(), directory);
      } catch (IOException e) {
        LOG.info("{} has not got all the permissions of its output: {}", directory, e.toString());
      }
    }
  }

  @Override
  void apply(Publication publication, List<StagedFile> staged) throws IOException {
    Layout layout = publication.layout();
    // The driver that appended the entry may have died before it synced it.
    store.sync(log().entries());
    clear(publication);
    for (StagedFile file : staged) {
      LOG.debug("Moving {} to {}", Store.name(file.name()), layout.output());
      move(layout, file);
    }
    syncAbove(layout.output(), publication.changes().files().stream().map(StagedFile::name).toList());
    store.sync(Paths.parent(layout.output()) + "/");
    removeWitness(publication);
  }

  /** Moves the old output into the bin, _SUCCESS first, and then deletes the bin. */
  private void clear(Publication publication) throws IOException {
    Layout layout = publication.layout();
    String bin = publication.entryDirectory() + "/_bin";
    if (!store.exists(bin)) {
      return;
    }
    // A driver that is deposed between these two steps leaves an empty directory, and nothing worse.
    store.makeDirectories(layout.output());
    // Hadoop's local file system keeps a checksum beside each file.
    List<String> markers = List.of(Layout.SUCCESS, "." + Layout.SUCCESS + ".crc");
    List<String> old = publication.changes().removals().stream().map(Removal::name).toList();
    for (List<String> files : List.of(markers, old)) {
      for (String file : files) {
        LOG.debug("Removing {}", layout.published(file));
        // The name may exist again as a new directory, but only once another driver has finished this and deleted the bin.
        if (!store.rename(layout.published(file), bin + "/_" + Nonces.next()) && store.exists(layout.published(file))) {
          if (!store.exists(bin)) {
            return;
          }
          throw new IOException("Publishing cannot remove " + layout.published(file));
        }
      }
      syncAbove(layout.output(), files);
    }
    deleteVacatedDirectories(publication);
    store.deleteTree(bin);
  }

  private void move(Layout layout, StagedFile file) throws IOException {
    String target = layout.published(file.name());
    for (int tries = 0; !store.rename(source(layout, file), target); tries++) {
      if (!store.exists(source(layout, file))) {
        if (!isPlaced(layout, file)) {
          throw lost(layout, file);
        }
        return;
      }
      if (tries == MOVE_TRIES) {
        throw new IOException("Publishing cannot move " + source(layout, file) + " to " + target);
      }
      store.makeDirectories(Paths.parent(target));
    }
  }

  /** Syncs each directory from the root down to one of these files, as far as it exists. */
  private void syncAbove(String root, List<String> files) throws IOException {
    for (String directory : Changes.ancestors(files)) {
      try {
        store.sync(root + "/" + directory);
      } catch (NoSuchFileException e) {
        LOG.trace("{} was left empty, and has been deleted", directory);
      }
    }
    store.sync(root);
  }

  @Override
  void giveUp(Publication publication) throws IOException {
    store.deleteTree(publication.layout().staging());
    store.deleteTree(publication.entryDirectory() + "/_bin");
  }

  @Override
  StagedFile stageMarker(Layout layout, String nonce) throws IOException {
    StagedFile marker = new StagedFile(Layout.SUCCESS, 0, null).of("mark-" + nonce);
    store.writeDurably(source(layout, marker), new byte[0], Paths.parent(layout.staging()));
    return marker;
  }

  @Override
  void placeMarker(Layout layout, StagedFile marker) throws IOException {
    if (!store.rename(source(layout, marker), layout.published(Layout.SUCCESS))) {
      // HDFS does not rename over an existing file, so another program's marker stays.
      // Ours must not be left for a late driver to place.
      store.deleteTree(Paths.parent(source(layout, marker)));
      if (!store.exists(layout.published(Layout.SUCCESS))) {
        throw lost(layout, marker);
      }
    }
    store.sync(layout.output());
  }

  @Override
  void deleteStaged(Layout layout) throws IOException {
    store.deleteTree(layout.staging());
  }
}
