package gavel.spark.publish;

import static org.junit.jupiter.api.Assertions.assertEquals;

import gavel.spark.rule.DataFile;
import gavel.spark.rule.Paths;
import gavel.spark.s3.Bucket;
import gavel.spark.s3.Bucket.Pending;
import gavel.spark.store.S3Store;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.hadoop.fs.FileSystem;

/** The output of one schedule on S3. It tracks which job each upload belongs to. */
final class S3Site extends Site {
  private record Begun(ScriptJob job, Gate driver, String nonce) {}

  private final Bucket bucket;
  /** By id, the uploads that drivers began. Those of tasks have their job's tag. */
  private final Map<String, Begun> begun = new ConcurrentHashMap<>();
  private final List<String> written = new CopyOnWriteArrayList<>();
  private final List<Pending> wronglyAborted = new CopyOnWriteArrayList<>();

  S3Site(FileSystem fs, Bucket bucket, String root) {
    super(fs, new S3Store(fs, bucket), root);
    this.bucket = bucket;
  }

  @Override
  Store storeOf(ScriptJob job, Gate gate) {
    return new S3Store(fs, gate.around(Bucket.class, bucket, (method, arguments, result) -> {
      switch (method) {
        case "createUpload" ->
            begun.put((String) result, new Begun(job, gate, (String) ((Map<?, ?>) arguments[1]).get("gavel-nonce")));
        case "put" -> written.add((String) arguments[0]);
        case "abort" -> {
          Pending upload = new Pending((String) arguments[0], (String) arguments[1]);
          if (!belongsTo(job, upload)) {
            wronglyAborted.add(upload);
          }
        }
        default -> { }
      }
    }));
  }

  private boolean belongsTo(ScriptJob job, Pending upload) {
    Begun known = begun.get(upload.id());
    return known != null ? known.job() == job : job.tags.contains(DataFile.tagOf(upload.key()));
  }

  private List<Pending> uploads() throws IOException {
    return bucket.listUploads(S3Store.key(Paths.parent(directory)) + "/");
  }

  @Override
  void delete(String path) throws IOException {
    bucket.delete(List.of(S3Store.key(path)));
  }

  @Override
  void lose(ScriptJob job, String file) throws IOException {
    for (Pending upload : uploads()) {
      // An upload counts as staged only once it has its part.
      if (belongsTo(job, upload) && ScriptJob.standsFor(upload.key(), file)
          && !bucket.listParts(upload.key(), upload.id()).isEmpty()) {
        bucket.abort(upload.key(), upload.id());
      }
    }
  }

  @Override
  void checkClean() throws IOException {
    assertEquals(List.of(), wronglyAborted, "a driver aborted another job's upload");
    for (Pending upload : uploads()) {
      Begun known = begun.get(upload.id());
      if (known == null || !known.driver().isDead() || written.stream().anyMatch(key -> key.endsWith(known.nonce()))
          || !bucket.listParts(upload.key(), upload.id()).isEmpty()) {
        throw new AssertionError("an upload is left at " + upload.key());
      }
    }
    super.checkClean();
  }
}
