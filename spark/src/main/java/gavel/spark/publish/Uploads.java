package gavel.spark.publish;

import gavel.spark.publish.Changes.Removal;
import gavel.spark.publish.StagedFile.Upload;
import gavel.spark.rule.DataFile;
import gavel.spark.rule.Paths;
import gavel.spark.s3.Bucket;
import gavel.spark.s3.Bucket.Head;
import gavel.spark.s3.Bucket.Part;
import gavel.spark.s3.Bucket.Pending;
import gavel.spark.s3.MagicPaths;
import gavel.spark.s3.MagicPaths.Written;
import gavel.spark.stage.Attempt;
import gavel.spark.stage.Codec;
import gavel.spark.store.S3Store;
import gavel.spark.store.Store;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.locks.LockSupport;
import java.util.regex.Pattern;
import org.apache.hadoop.fs.Path;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * An output on S3. A file is a pending upload at its final key, which can be completed only once. An old file whose name
 * may be used again is removed by completing a tombstone over it, and deleting that by its ETag, which nothing else will have.
 */
final class Uploads extends Destination {
  private static final Logger LOG = LoggerFactory.getLogger(Uploads.class);
  /** Below the 96 connections that S3A has had by default. */
  private static final int WORKERS = 64;
  private static final String NONCE_METADATA = "gavel-nonce";
  private static final Pattern UUID_IN_NAME = Pattern.compile("\\p{XDigit}{8}(-\\p{XDigit}{4}){3}-\\p{XDigit}{12}[^/]*$");
  /** How long another driver's Complete may take. */
  private static final Duration COMPLETE_PATIENCE = Duration.ofMinutes(5);
  private static final Duration COMPLETE_REST = Duration.ofMillis(500);

  private final S3Store store;
  private final Bucket bucket;

  Uploads(Path output, S3Store store) {
    super(output, store);
    this.store = store;
    this.bucket = store.bucket();
  }

  @Override
  int workers() {
    return WORKERS;
  }

  @Override
  boolean isCostlyToCheck() {
    return true;
  }

  private static String key(Layout layout, String file) {
    return S3Store.key(layout.published(file));
  }

  private String magicDirectory(Layout layout) throws IOException {
    return MagicPaths.directory(store.fileSystem(), Paths.parent(layout.output()), layout.tag());
  }

  /** Tests the two conditional requests that fence a deposed driver, since some S3 servers accept and ignore the conditions. */
  @Override
  public void probe(Layout layout) throws IOException {
    String advice = ". To write there as stock Spark does, set spark.gavel.schemes=file,hdfs";
    try {
      magicDirectory(layout);
    } catch (IOException e) {
      throw new IOException(e.getMessage() + advice, e);
    }
    String key = S3Store.key(layout.staging() + "/probe-" + Nonces.next());
    byte[] content = key.getBytes(StandardCharsets.UTF_8);
    bucket.putIfAbsent(key, content);
    String flaw = null;
    if (bucket.putIfAbsent(key, content)) {
      flaw = "If-None-Match on a put, so two drivers could publish at once";
    } else if (bucket.deleteIfMatch(key, Nonces.next()) || bucket.head(key) == null) {
      flaw = "If-Match on a delete, so a driver that was paused could delete a later job's files";
    }
    bucket.delete(List.of(key));
    if (flaw != null) {
      throw new IOException("Gavel cannot publish safely to " + path() + ": its server does not honour " + flaw + advice);
    }
  }

  @Override
  public void open(Layout layout) {}

  private String magicDirectory(Layout layout, Attempt attempt) throws IOException {
    return magicDirectory(layout) + "/" + layout.tag() + "-" + attempt.name();
  }

  @Override
  public String attemptDirectory(Layout layout, Attempt attempt) throws IOException {
    return magicDirectory(layout, attempt) + "/__base/" + Store.name(layout.output());
  }

  @Override
  public List<StagedFile> stage(Layout layout, Attempt attempt) throws IOException {
    String prefix = key(layout, "") + "/";
    List<StagedFile> files = new ArrayList<>();
    for (Written file : MagicPaths.take(store.fileSystem(), magicDirectory(layout, attempt))) {
      // Only the tag makes a key this attempt's alone, and lets a sweep find its upload.
      if (!file.key().startsWith(prefix) || !DataFile.tagOf(file.key()).equals(layout.tag())) {
        throw new IOException("Gavel cannot publish " + file.key() + " on S3, since Spark did not give the file that name");
      }
      files.add(new StagedFile(file.key().substring(prefix.length()), file.size(), new Upload(file.id(), file.parts(), null)));
    }
    return files;
  }

  @Override
  public void discard(Layout layout, Attempt attempt, List<String> files) throws IOException {
    // Abort the uploads by their keys, since S3A has no record of a file that was not closed.
    Parallel.forEach(WORKERS, files, file -> abortTagged(layout, key(layout, file)));
    MagicPaths.forget(store.fileSystem(), magicDirectory(layout, attempt));
    store.deleteTree(magicDirectory(layout, attempt));
  }

  private void abortTagged(Layout layout, String prefix) throws IOException {
    List<Pending> own = bucket.listUploads(prefix).stream().filter(upload -> DataFile.tagOf(upload.key()).equals(layout.tag()))
        .toList();
    Parallel.forEach(WORKERS, own, upload -> bucket.abort(upload.key(), upload.id()));
  }

  @Override
  boolean isStaged(Layout layout, StagedFile file) throws IOException {
    return file.upload() != null && !file.upload().parts().isEmpty()
        && etags(bucket.listParts(key(layout, file.name()), file.upload().id())).equals(etags(file.upload().parts()));
  }

  private static List<String> etags(List<Part> parts) {
    return parts.stream().map(Part::etag).toList();
  }

  @Override
  boolean isPlaced(Layout layout, StagedFile file) throws IOException {
    return isMadeBy(bucket.head(key(layout, file.name())), file);
  }

  private static boolean isMadeBy(Head object, StagedFile file) {
    String nonce = file.upload() == null ? null : file.upload().nonce();
    return object != null && object.size() == file.size()
        && (nonce == null || nonce.equals(object.metadata().get(NONCE_METADATA)));
  }

  @Override
  LostException lost(Layout layout, StagedFile file) {
    return new LostException("the upload of " + path() + "/" + file.name() + " is gone without having put it there. A "
        + "lifecycle rule or another committer may have aborted it");
  }

  private void place(Layout layout, StagedFile file) throws IOException {
    long deadline = System.nanoTime() + COMPLETE_PATIENCE.toNanos();
    while (true) {
      // The success of this call proves nothing: S3 can answer 200 for an object that never appears.
      bucket.complete(key(layout, file.name()), file.upload().id(), file.upload().parts());
      // An upload stays listed while another driver's Complete is under way.
      if (isPlaced(layout, file) || stillStaged(layout, List.of(file)).isEmpty()) {
        return;
      }
      if (System.nanoTime() - deadline > 0 || Thread.currentThread().isInterrupted()) {
        throw new IOException("The upload of " + path() + "/" + file.name() + " is still pending after it was completed");
      }
      LockSupport.parkNanos(COMPLETE_REST.toNanos());
    }
  }

  /**
   * Stages an upload at a key that has no tag. A record of the upload is written before its part, since only that record tells a
   * sweep whose upload it is.
   */
  private StagedFile uploadRecorded(Layout layout, String name, String nonce, String text) throws IOException {
    byte[] content = text.getBytes(StandardCharsets.UTF_8);
    String id = bucket.createUpload(key(layout, name), Map.of(NONCE_METADATA, nonce));
    store.write(layout.staging() + "/uploads/0-" + nonce,
        Codec.plain(new StagedFile(name, content.length, new Upload(id, null, nonce)), false));
    Part part = bucket.uploadPart(key(layout, name), id, content);
    return new StagedFile(name, content.length, new Upload(id, List.of(part), nonce));
  }

  @Override
  Changes prepare(Layout layout, String entryDirectory, List<StagedFile> files, List<String> removals) throws IOException {
    Head marker = bucket.head(key(layout, Layout.SUCCESS));
    return new Changes(files, Parallel.map(WORKERS, removals, name -> {
      boolean unique = !DataFile.tagOf(name).isEmpty() || UUID_IN_NAME.matcher(name).find();
      // The old file's own ETag will not do, since a later job may write the same bytes under the same name.
      String nonce = Nonces.next();
      return new Removal(name, unique ? null : uploadRecorded(layout, name, nonce, nonce));
    }), marker == null ? null : marker.etag(), addWitness(layout));
  }

  /** Removes the old files last, so that they are still there if an upload turns out to be lost. */
  @Override
  void apply(Publication publication, List<StagedFile> staged) throws IOException {
    Layout layout = publication.layout();
    Changes changes = publication.changes();
    unmark(publication);
    Parallel.forEach(WORKERS, staged, file -> {
      LOG.debug("Moving {} to {}", Store.name(file.name()), layout.output());
      place(layout, file);
    });
    removeWitness(publication);
    LOG.debug("Removing the old files of {}", layout.output());
    bucket.delete(changes.removals().stream().filter(removal -> removal.tombstone() == null)
        .map(removal -> key(layout, removal.name())).toList());
    // Try every tombstone even if one is lost, so that a publish which is given up leaves none for a late driver to place.
    List<StagedFile> lost = Parallel.filter(WORKERS,
        changes.removals().stream().map(Removal::tombstone).filter(Objects::nonNull).toList(), one -> !remove(layout, one));
    if (!lost.isEmpty()) {
      throw new LostException("the old file " + path() + "/" + lost.get(0).name() + " cannot be removed, since the upload that "
          + "was to replace it is gone. Delete it");
    }
    deleteVacatedDirectories(publication);
    if (changes.files().isEmpty()) {
      store.makeDirectories(layout.output());
    }
  }

  private void unmark(Publication publication) throws IOException {
    if (publication.changes().markerEtag() != null) {
      bucket.deleteIfMatch(key(publication.layout(), Layout.SUCCESS), publication.changes().markerEtag());
    }
  }

  /** False if the tombstone is lost, and the old file is still there. */
  private boolean remove(Layout layout, StagedFile tombstone) throws IOException {
    try {
      place(layout, tombstone);
    } catch (LostException e) {
      LOG.debug("A tombstone is gone, perhaps since another driver has deleted it", e);
    }
    Head object = bucket.head(key(layout, tombstone.name()));
    if (isMadeBy(object, tombstone)) {
      bucket.deleteIfMatch(key(layout, tombstone.name()), object.etag());
      return true;
    }
    return object == null;
  }

  /** Completes the remaining uploads, as the log allows. It does not abort them, since they may be another job's. */
  @Override
  void giveUp(Publication publication) throws IOException {
    unmark(publication);
    Parallel.forEach(WORKERS, publication.changes().files(), file -> {
      try {
        if (isStaged(publication.layout(), file)) {
          place(publication.layout(), file);
        }
      } catch (LostException e) {
        LOG.debug("Another upload of a publish that is given up is lost", e);
      }
    });
  }

  @Override
  StagedFile stageMarker(Layout layout, String nonce) throws IOException {
    // The nonce makes this marker's ETag differ from every earlier one's, which an old entry may still delete.
    return uploadRecorded(layout, Layout.SUCCESS, nonce, "{\"nonce\":\"" + nonce + "\"}\n");
  }

  @Override
  void placeMarker(Layout layout, StagedFile marker) throws IOException {
    place(layout, marker);
  }

  /** Deletes only the records that it has listed, so one that a late driver adds is left for that driver's own sweep. */
  @Override
  void deleteStaged(Layout layout) throws IOException {
    String staging = S3Store.key(layout.staging()) + "/";
    List<String> keys = bucket.list(staging, Integer.MAX_VALUE);
    Parallel.forEach(WORKERS, keys.stream().filter(key -> key.startsWith(staging + "uploads/")).toList(), key -> {
      byte[] record = store.readIfExists("/" + key);
      if (record != null) {
        StagedFile file = Codec.decode(record, StagedFile.class);
        bucket.abort(key(layout, file.name()), file.upload().id());
      }
    });
    abortTagged(layout, key(layout, "") + "/");
    bucket.delete(keys);
    store.deleteTree(magicDirectory(layout));
  }
}
