package gavel.spark.s3;

import gavel.spark.s3.Bucket.Head;
import gavel.spark.s3.Bucket.Part;
import gavel.spark.s3.Bucket.Pending;
import java.io.IOException;
import java.util.List;
import java.util.Map;

/** What differs between the AWS SDKs. Each method sends one request, and lets the SDK's unchecked exceptions through. */
interface Sdk {
  /** An error that S3 replied with. */
  record Refusal(int status, String code) {}

  /** Where a listing continues. Only a listing of uploads has an upload id. */
  record Cursor(String marker, String uploadId) {
    static final Cursor START = new Cursor(null, null);
  }

  /** The last page has no {@code next}. */
  record Page<T>(List<T> items, Cursor next) {}

  record NumberedPart(int number, Part part) {}

  /** Null if the exception is not a reply of S3's. */
  Refusal refusal(RuntimeException e);

  Head head(String key) throws IOException;

  byte[] get(String key) throws IOException;

  void put(String key, byte[] content, Map<String, String> headers) throws IOException;

  void delete(String key, Map<String, String> headers) throws IOException;

  /** Returns the keys that S3 failed to delete. */
  List<String> deleteBatch(List<String> keys) throws IOException;

  Page<String> list(String prefix, Cursor from, int limit) throws IOException;

  String createUpload(String key, Map<String, String> metadata) throws IOException;

  Part uploadPart(String key, String id, byte[] content) throws IOException;

  Page<NumberedPart> listParts(String key, String id, Cursor from, int limit) throws IOException;

  void complete(String key, String id, List<Part> parts) throws IOException;

  void abort(String key, String id) throws IOException;

  Page<Pending> listUploads(String prefix, Cursor from, int limit) throws IOException;
}
