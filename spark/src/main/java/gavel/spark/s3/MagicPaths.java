package gavel.spark.s3;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.fs.s3a.commit.files.SinglePendingCommit;

/**
 * S3A's magic paths. A file written to {@code directory(fs, PARENT, TAG)/ATTEMPT/__base/OUT/FILE} becomes a pending upload
 * at {@code PARENT/OUT/FILE}, and S3A keeps a record of it: in a {@code .pending} object beside the path, or in memory.
 *
 * <p>Paths here are absolute, with no scheme and no escaping. ATTEMPT is one path element. It must be unique in the JVM,
 * over all buckets and directories, because it alone is the key of the records in memory.
 */
public final class MagicPaths {
  private static final String PENDING = ".pending";
  private static final String IN_MEMORY = "fs.s3a.committer.magic.track.commits.in.memory.enabled";
  private static final int PARALLEL_READS = 16;
  private static final ObjectMapper JSON = new ObjectMapper();

  /** A closed file, which waits as an upload at its final key. */
  public record Written(String key, long size, String id, List<Bucket.Part> parts) {}

  private MagicPaths() {}

  /** The directory for the attempts of one stage. The parent is "" at a bucket's root. Sends no request. */
  public static String directory(FileSystem fs, String parent, String tag) throws IOException {
    S3AFileSystem s3a = requireMagic(fs);
    if (isMagic(s3a, parent)) {
      throw new IOException("Gavel cannot write under " + fs.getUri() + parent + ", which S3A takes for a magic path");
    }
    // The records in memory are filed under the fourth element below the magic one, so the attempt must be fourth.
    for (String directory : List.of(parent + "/__magic_job-" + tag + "/0/0/0", parent + "/__magic/" + tag)) {
      if (isMagic(s3a, directory)) {
        return directory;
      }
    }
    throw new IOException("Gavel does not know the magic paths of this release of hadoop-aws");
  }

  /**
   * The files that an attempt has closed, in the order of their keys. Call it once, in the attempt's JVM: it frees
   * S3A's records in memory. It deletes nothing from the bucket.
   */
  public static List<Written> take(FileSystem fs, String attemptDirectory) throws IOException {
    S3AFileSystem s3a = requireMagic(fs);
    Class<?> tracker = memoryTracker(fs);
    List<Written> files = tracker == null
        ? fromBucket(s3a, attemptDirectory.substring(1) + "/__base/")
        : fromMemory(tracker, attemptDirectory);
    files.sort(Comparator.comparing(Written::key));
    return files;
  }

  /** Frees S3A's records in memory of an attempt that has failed. */
  public static void forget(FileSystem fs, String attemptDirectory) throws IOException {
    if (memoryTracker(fs) != null) {
      take(fs, attemptDirectory);
    }
  }

  /** Without magic, S3A would write an ordinary object at the path, and the file would be left out of the output. */
  private static S3AFileSystem requireMagic(FileSystem fs) throws IOException {
    // Called only for its error, which explains a file system that is not S3A, or an S3A that Gavel cannot use.
    Bucket.of(fs);
    S3AFileSystem s3a = (S3AFileSystem) fs;
    String obstacle = s3a.isCSEEnabled() ? "fs.s3a.encryption.algorithm asks for client-side encryption"
        : !fs.getConf().getBoolean("fs.s3a.multipart.uploads.enabled", true) ? "fs.s3a.multipart.uploads.enabled is false"
        : !s3a.isMagicCommitEnabled() ? "fs.s3a.committer.magic.enabled is false"
        : null;
    if (obstacle != null) {
      throw new IOException("Gavel writes to " + fs.getUri() + " through S3A's magic paths, which are off because " + obstacle);
    }
    return s3a;
  }

  private static boolean isMagic(S3AFileSystem fs, String directory) {
    return fs.isMagicCommitPath(new Path(null, null, directory + "/file"));
  }

  private static List<Written> fromBucket(S3AFileSystem fs, String prefix) throws IOException {
    Bucket bucket = Bucket.of(fs);
    Set<String> keys = new HashSet<>(bucket.list(prefix, Integer.MAX_VALUE));
    ExecutorService threads = fs.createStoreContext().createThrottledExecutor(PARALLEL_READS);
    List<Future<Written>> reads = new ArrayList<>();
    for (String key : keys) {
      if (key.endsWith(PENDING)) {
        reads.add(threads.submit(() -> parse(fs.getUri() + "/" + key, bucket.get(key))));
      } else if (!key.endsWith("/") && !keys.contains(key + PENDING)) {
        throw new IOException("S3A has no record of an upload for " + fs.getUri() + "/" + key);
      }
    }
    List<Written> files = new ArrayList<>();
    try {
      for (Future<Written> read : reads) {
        files.add(read.get());
      }
    } catch (ExecutionException e) {
      throw new IOException(e.getCause().getMessage(), e.getCause());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("Interrupted while reading " + fs.getUri() + "/" + prefix);
    }
    return files;
  }

  private static Written parse(String url, byte[] content) throws IOException {
    JsonNode json;
    try {
      json = JSON.readTree(content);
    } catch (JsonProcessingException e) {
      throw new IOException(url + " is not S3A's record of an upload", e);
    }
    Written file = new Written(json.path("destinationKey").asText(""), json.path("length").asLong(-1),
        json.path("uploadId").asText(""), parts(json.path("etags")));
    if (file.key().isEmpty() || file.size() < 0 || file.id().isEmpty() || file.parts().isEmpty()) {
      throw new IOException(url + " is not S3A's record of an upload");
    }
    return file;
  }

  /** Hadoop 3.5 turned each ETag from a string into an object, without changing the record's version. */
  private static List<Bucket.Part> parts(JsonNode etags) {
    List<Bucket.Part> parts = new ArrayList<>();
    for (JsonNode part : etags) {
      parts.add(new Bucket.Part((part.isObject() ? part.path("etag") : part).asText(),
          part.path("checksumAlgorithm").textValue(), part.path("checksum").textValue()));
    }
    return parts;
  }

  /** S3A's in-memory tracker of uploads. Null if it is off, or if this Hadoop has none and so ignores the setting. */
  private static Class<?> memoryTracker(FileSystem fs) {
    try {
      return !fs.getConf().getBoolean(IN_MEMORY, false) ? null
          : Class.forName("org.apache.hadoop.fs.s3a.commit.magic.InMemoryMagicCommitTracker");
    } catch (ClassNotFoundException older) {
      return null;
    }
  }

  private static List<Written> fromMemory(Class<?> tracker, String attemptDirectory) throws IOException {
    String attempt = attemptDirectory.substring(attemptDirectory.lastIndexOf('/') + 1);
    if (map(tracker, "getTaskAttemptIdToPath").remove(attempt) instanceof List<?> paths) {
      paths.forEach(map(tracker, "getPathToBytesWritten")::remove);
    }
    List<Written> files = new ArrayList<>();
    if (map(tracker, "getTaskAttemptIdToMpuMetadata").remove(attempt) instanceof List<?> commits) {
      for (Object each : commits) {
        SinglePendingCommit commit = (SinglePendingCommit) each;
        files.add(new Written(commit.getDestinationKey(), commit.getLength(), commit.getUploadId(),
            parts(JSON.valueToTree(commit.getEtags()))));
      }
    }
    return files;
  }

  private static Map<?, ?> map(Class<?> tracker, String getter) throws IOException {
    try {
      return (Map<?, ?>) tracker.getMethod(getter).invoke(null);
    } catch (ReflectiveOperationException e) {
      throw new IOException("Gavel cannot read this S3A's records in memory. Set " + IN_MEMORY + " to false", e);
    }
  }
}
