package gavel.spark.publish;

import gavel.spark.rule.Paths;
import gavel.spark.stage.Attempt;
import gavel.spark.store.S3Store;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.Collection;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.slf4j.LoggerFactory;

/** An output, and how files get into it: by renames or as uploads. Each task and driver has its own instance. */
public abstract class Destination {
  private final Path path;
  private final Store store;

  Destination(Path path, Store store) {
    this.path = path;
    this.store = store;
  }

  public static Destination of(Path output, Configuration conf) throws IOException {
    return of(output, Store.of(output, conf));
  }

  public static Destination of(Path output, Store store) {
    return store instanceof S3Store s3 ? new Uploads(output, s3) : new Renames(output, store);
  }

  public Path path() {
    return path;
  }

  public Store store() {
    return store;
  }

  String output() {
    return path.toUri().getPath();
  }

  Log log() {
    return new Log(store, Layout.log(output()));
  }

  /** How many files are worth working on at once. */
  abstract int workers();

  /** Whether checking the winners' files costs so much that a check just before the seal should not be repeated after it. */
  abstract boolean isCostlyToCheck();

  /** Fails if this driver could not use the log, or if the store could not keep drivers apart. */
  public abstract void probe(Layout layout) throws IOException;

  /** Every file under these directories of the output, relative to it. */
  public List<String> files(Layout layout, Collection<String> directories) throws IOException {
    return Parallel.map(workers(), List.copyOf(directories), directory -> layout.files(store, directory)).stream()
        .flatMap(List::stream).toList();
  }

  /** Readies the staging for tasks. */
  public abstract void open(Layout layout) throws IOException;

  /** Where an attempt writes its files, at their names in the output. */
  public abstract String attemptDirectory(Layout layout, Attempt attempt) throws IOException;

  /** Lists what an attempt has written, and makes it durable. */
  public abstract List<StagedFile> stage(Layout layout, Attempt attempt) throws IOException;

  /** Removes the files of an attempt that can never win. {@code files} names all that it began to write. */
  public abstract void discard(Layout layout, Attempt attempt, List<String> files) throws IOException;

  /** Whether a file is intact, and still to be placed. */
  abstract boolean isStaged(Layout layout, StagedFile file) throws IOException;

  abstract boolean isPlaced(Layout layout, StagedFile file) throws IOException;

  /** Runs before a publish is logged. It makes whatever is needed so that repeating a finished removal is harmless. */
  abstract Changes prepare(Layout layout, String entryDirectory, List<StagedFile> files, List<String> removals)
      throws IOException;

  /** Removes the old _SUCCESS and the old files, and places those of the new files that are still staged. */
  abstract void apply(Publication publication, List<StagedFile> staged) throws IOException;

  /** Makes sure that a publish which has lost a file can place no more later. */
  abstract void giveUp(Publication publication) throws IOException;

  abstract StagedFile stageMarker(Layout layout, String nonce) throws IOException;

  abstract void placeMarker(Layout layout, StagedFile marker) throws IOException;

  abstract void deleteStaged(Layout layout) throws IOException;

  /** Removes what is left in staging, once the stage has stopped. A failure is only logged, since the write is done. */
  public void sweep(Layout layout) {
    try {
      deleteStaged(layout);
      store.delete(layout.published(layout.witness()));
    } catch (IOException e) {
      LoggerFactory.getLogger(Destination.class).warn("Could not remove what was staged for {} in {}, which is no longer "
          + "needed: {}", path, layout.staging(), e.toString());
    }
  }

  /** Gives the files that are yet to be placed, and fails with {@link LostException} unless all the others are in place. */
  List<StagedFile> stillStaged(Layout layout, List<StagedFile> files) throws IOException {
    return Parallel.filter(workers(), files, file -> {
      // In this order, since another driver may place the file between the two checks.
      boolean staged = isStaged(layout, file);
      if (!staged && !isPlaced(layout, file)) {
        throw lost(layout, file);
      }
      return staged;
    });
  }

  abstract LostException lost(Layout layout, StagedFile file);

  /** Puts a witness file (see {@link Changes}) in the output, and returns its name. */
  String addWitness(Layout layout) throws IOException {
    store.writeDurably(layout.published(layout.witness()), new byte[0], Paths.parent(layout.output()));
    return layout.witness();
  }

  void removeWitness(Publication publication) throws IOException {
    if (publication.changes().witness() != null) {
      store.delete(publication.layout().published(publication.changes().witness()));
    }
  }

  void deleteVacatedDirectories(Publication publication) throws IOException {
    for (List<String> directories : publication.changes().vacatedDirectories()) {
      Parallel.forEach(workers(), directories, directory -> store.deleteIfEmpty(publication.layout().published(directory)));
    }
  }
}
