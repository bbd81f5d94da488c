package gavel.spark.s3;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;

/**
 * One S3 bucket, with the credentials, encryption, ACL and retry settings of an S3A file system. Safe for many threads.
 *
 * <p>Keys have no leading slash, and ETags no quotes. An exception names the operation, the URL and S3's error code.
 * A request whose reply is lost is sent again, so it can take effect twice, or meet the result of its own first try.
 */
public interface Bucket {
  /**
   * A part of an upload, numbered from 1 by its position in a list. The checksum and its algorithm may be null, and a store
   * need not list the checksum that it gave for the part, so compare parts by their ETags.
   */
  record Part(String etag, String checksumAlgorithm, String checksum) {
    public Part {
      etag = unquoted(etag);
    }
  }

  /** The metadata is the user's, with keys in lower case. */
  record Head(long size, String etag, Map<String, String> metadata) {
    public Head {
      etag = unquoted(etag);
    }
  }

  /** An upload that is neither completed nor aborted. */
  record Pending(String key, String id) {}

  /** Whether this is S3A or a subclass of it. It compares class names, since hadoop-aws may be absent. */
  static boolean serves(FileSystem fs) {
    for (Class<?> type = fs.getClass(); type != null; type = type.getSuperclass()) {
      if (type.getName().equals("org.apache.hadoop.fs.s3a.S3AFileSystem")) {
        return true;
      }
    }
    return false;
  }

  /** Sends no request. The result is usable until the file system is closed. */
  static Bucket of(FileSystem fs) throws IOException {
    if (!serves(fs)) {
      throw new IOException(fs.getUri() + " is served by " + fs.getClass().getName() + ", not by S3A");
    }
    try {
      return new S3ABucket(fs);
    } catch (ReflectiveOperationException | LinkageError e) {
      throw new IOException("Gavel cannot use the S3A client of " + fs.getUri() + ". It needs hadoop-aws 3.3.4 or later, "
          + "and the AWS SDK, on the class path that has Gavel's jar: " + e, e);
    }
  }

  /** Null if there is no such object. */
  Head head(String key) throws IOException;

  /** Throws FileNotFoundException if there is no such object. */
  byte[] get(String key) throws IOException;

  void put(String key, byte[] content) throws IOException;

  /** False if the key exists, even if this call wrote it and lost the reply. */
  boolean putIfAbsent(String key, byte[] content) throws IOException;

  /** False if the object has another ETag or is missing, even if this call deleted it and lost the reply. */
  boolean deleteIfMatch(String key, String etag) throws IOException;

  /** Returns only if every key is gone. */
  void delete(List<String> keys) throws IOException;

  /** The first keys with this prefix, at any depth, in order. */
  List<String> list(String prefix, int limit) throws IOException;

  /** Returns the upload's id. A lost reply leaves a second, empty upload at the key. */
  String createUpload(String key, Map<String, String> metadata) throws IOException;

  /** Sends an upload's only part. */
  Part uploadPart(String key, String id, byte[] content) throws IOException;

  /** Empty if the upload is gone. */
  List<Part> listParts(String key, String id) throws IOException;

  /**
   * Replaces whatever is at the key.
   * It also returns normally if the upload is gone, so only {@link #head} tells whether it worked.
   */
  void complete(String key, String id, List<Part> parts) throws IOException;

  /** Also returns normally if the upload is gone. */
  void abort(String key, String id) throws IOException;

  List<Pending> listUploads(String prefix) throws IOException;

  private static String unquoted(String etag) {
    return etag == null ? null : etag.replace("\"", "");
  }
}
