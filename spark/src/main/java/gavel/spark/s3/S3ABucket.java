package gavel.spark.s3;

import gavel.spark.s3.Sdk.Cursor;
import gavel.spark.s3.Sdk.Page;
import gavel.spark.s3.Sdk.Refusal;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Predicate;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.fs.s3a.impl.StoreContext;
import org.apache.hadoop.fs.store.audit.AuditSpan;
import org.apache.hadoop.util.functional.CallableRaisingIOE;

/** The part of a bucket that is the same on both SDKs: retries, expected errors, paging and batches. */
final class S3ABucket implements Bucket {
  /** The most that S3 takes in one delete, or gives in one page. */
  private static final int MAX_KEYS = 1_000;

  private static final Predicate<Refusal> NONE = refusal -> false;
  private static final Predicate<Refusal> MISSING = refusal -> refusal.status() == 404 && !"NoSuchBucket".equals(refusal.code());
  private static final Predicate<Refusal> MISMATCH = refusal -> refusal.status() == 412;
  // A Complete can carry this code inside a 200.
  private static final Predicate<Refusal> UPLOAD_GONE = MISSING.or(refusal -> "NoSuchUpload".equals(refusal.code()));

  private interface Action {
    void run() throws IOException;
  }

  private interface Pager<T> {
    Page<T> fetch(Cursor from, int limit) throws IOException;
  }

  private final S3AFileSystem fs;
  private final StoreContext context;
  private final Sdk sdk;
  private final int pageSize;

  S3ABucket(FileSystem s3a) throws ReflectiveOperationException {
    fs = (S3AFileSystem) s3a;
    context = fs.createStoreContext();
    // Pick the SDK by Hadoop's API, since both SDKs may be on the class path, and EMR runs Spark 3.5 on v2.
    boolean v2 = Arrays.stream(S3AFileSystem.class.getMethods()).anyMatch(method -> method.getName().equals("getS3AInternals"));
    sdk = v2 ? new SdkV2(fs) : new SdkV1(fs);
    pageSize = Math.min(MAX_KEYS, fs.getConf().getInt("fs.s3a.paging.maximum", MAX_KEYS));
  }

  @Override
  public Head head(String key) throws IOException {
    Head head = call("HeadObject", key, MISSING, () -> sdk.head(key));
    if (head == null) {
      return null;
    }
    Map<String, String> metadata = new HashMap<>();
    head.metadata().forEach((name, value) -> metadata.put(name.toLowerCase(Locale.ROOT), value));
    return new Head(head.size(), head.etag(), metadata);
  }

  @Override
  public byte[] get(String key) throws IOException {
    return call("GetObject", key, NONE, () -> sdk.get(key));
  }

  @Override
  public void put(String key, byte[] content) throws IOException {
    run("PutObject", key, NONE, () -> sdk.put(key, content, Map.of()));
  }

  @Override
  public boolean putIfAbsent(String key, byte[] content) throws IOException {
    return run("PutObject", key, MISMATCH, () -> sdk.put(key, content, Map.of("If-None-Match", "*")));
  }

  @Override
  public boolean deleteIfMatch(String key, String etag) throws IOException {
    return run("DeleteObject", key, MISMATCH.or(MISSING), () -> sdk.delete(key, Map.of("If-Match", '"' + etag + '"')));
  }

  @Override
  public void delete(List<String> keys) throws IOException {
    for (int from = 0; from < keys.size(); from += MAX_KEYS) {
      List<String> batch = keys.subList(from, Math.min(keys.size(), from + MAX_KEYS));
      List<String> left = batch.size() > 1 && context.isMultiObjectDeleteEnabled()
          ? call("DeleteObjects", batch.get(0), NONE, () -> sdk.deleteBatch(batch))
          : batch;
      // Sent alone, a key that failed in the batch is retried or reported like any other request.
      for (String key : left) {
        run("DeleteObject", key, MISSING, () -> sdk.delete(key, Map.of()));
      }
    }
  }

  @Override
  public List<String> list(String prefix, int limit) throws IOException {
    return pages("ListObjectsV2", prefix, NONE, limit, (from, size) -> sdk.list(prefix, from, size));
  }

  @Override
  public String createUpload(String key, Map<String, String> metadata) throws IOException {
    return call("CreateMultipartUpload", key, NONE, () -> sdk.createUpload(key, metadata));
  }

  @Override
  public Part uploadPart(String key, String id, byte[] content) throws IOException {
    return call("UploadPart", key, NONE, () -> sdk.uploadPart(key, id, content));
  }

  @Override
  public List<Part> listParts(String key, String id) throws IOException {
    // SeaweedFS lists a part once for each time that it was sent, and again at the start of the next page.
    Map<Integer, Part> parts = new TreeMap<>();
    pages("ListParts", key, UPLOAD_GONE, Integer.MAX_VALUE, (from, size) -> sdk.listParts(key, id, from, size))
        .forEach(listed -> parts.put(listed.number(), listed.part()));
    return List.copyOf(parts.values());
  }

  @Override
  public void complete(String key, String id, List<Part> parts) throws IOException {
    run("CompleteMultipartUpload", key, UPLOAD_GONE, () -> sdk.complete(key, id, parts));
  }

  @Override
  public void abort(String key, String id) throws IOException {
    run("AbortMultipartUpload", key, UPLOAD_GONE, () -> sdk.abort(key, id));
  }

  @Override
  public List<Pending> listUploads(String prefix) throws IOException {
    return pages("ListMultipartUploads", prefix, NONE, Integer.MAX_VALUE, (from, size) -> sdk.listUploads(prefix, from, size));
  }

  /** Empty if any page meets an expected refusal. */
  private <T> List<T> pages(String operation, String key, Predicate<Refusal> expected, int limit, Pager<T> pager)
      throws IOException {
    List<T> items = new ArrayList<>();
    for (Cursor next = Cursor.START; next != null && items.size() < limit;) {
      Cursor from = next;
      Page<T> page = call(operation, key, expected, () -> pager.fetch(from, Math.min(pageSize, limit - items.size())));
      if (page == null) {
        return List.of();
      }
      if (from.equals(page.next())) {
        throw new IOException(operation + " on " + url(key) + ": the store gives the same page again");
      }
      items.addAll(page.items());
      next = page.next();
    }
    return items.size() > limit ? items.subList(0, limit) : items;
  }

  /** False on an expected refusal. */
  private boolean run(String operation, String key, Predicate<Refusal> expected, Action action) throws IOException {
    return call(operation, key, expected, () -> {
      action.run();
      return true;
    }) != null;
  }

  /** Sends a request under S3A's retry policy, in an audit span. Returns null on an expected refusal. */
  private <T> T call(String operation, String key, Predicate<Refusal> expected, CallableRaisingIOE<T> request)
      throws IOException {
    String url = url(key);
    try (AuditSpan span = fs.createSpan("gavel_" + operation, key, null)) {
      return context.getInvoker().retry(operation, url, true, () -> once(expected, request));
    } catch (IOException e) {
      // S3A names the request only in the exceptions that it translates from the SDK's.
      if (e instanceof InterruptedIOException || String.valueOf(e.getMessage()).contains(url)) {
        throw e;
      }
      throw new IOException(operation + " on " + url + ": " + e, e);
    } catch (RuntimeException e) {
      throw new IOException(operation + " on " + url + ": " + e, e);
    }
  }

  /** Handles the refusals for which S3A's retry policy is wrong here: Hadoop 3.3 retries a 412, and 3.5 gives up on a 409. */
  private <T> T once(Predicate<Refusal> expected, CallableRaisingIOE<T> request) throws IOException {
    try {
      return request.apply();
    } catch (RuntimeException e) {
      Refusal refusal = sdk.refusal(e);
      if (refusal != null && expected.test(refusal)) {
        return null;
      }
      if (refusal != null && refusal.status() == 409) {
        // The policy retries a plain IOException.
        throw new IOException(refusal.code() + ": " + e.getMessage(), e);
      }
      throw e;
    }
  }

  private String url(String key) {
    return fs.getUri() + "/" + key;
  }
}
