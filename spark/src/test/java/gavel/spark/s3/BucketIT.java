package gavel.spark.s3;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import gavel.spark.harness.S3;
import gavel.spark.s3.Bucket.Part;
import gavel.spark.s3.Bucket.Pending;
import gavel.spark.s3.MagicPaths.Written;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.util.VersionInfo;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Buckets and magic paths against a real server, on the SDK that this Hadoop uses. */
@Tag("sample")
class BucketIT {
  private static final boolean V2 = !VersionInfo.getVersion().startsWith("3.3.");
  private static final String IN_MEMORY = "fs.s3a.committer.magic.track.commits.in.memory.enabled";
  private static final String ODD = "a b+c%20d=é日&";
  private static final byte[] ONE = {1};
  private static final byte[] TWO = {2, 2};

  private final List<FileSystem> opened = new ArrayList<>();
  private S3 s3;
  private String root;
  private String dir;
  private Bucket bucket;

  @BeforeEach
  void connect() throws Exception {
    s3 = S3.shared();
    root = s3.root("bucket");
    dir = S3.key(root) + "/";
    bucket = Bucket.of(open());
    s3.reset();
  }

  @AfterEach
  void close() throws Exception {
    s3.reset();
    for (FileSystem fs : opened) {
      fs.close();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"plain", ODD})
  void objectsAndTheirConditions(String name) throws Exception {
    String key = dir + name;
    assertNull(bucket.head(key));
    assertMentions(assertThrows(FileNotFoundException.class, () -> bucket.get(key)), "GetObject", root + "/" + name, "NoSuchKey");
    assertTrue(bucket.putIfAbsent(key, ONE));
    assertFalse(bucket.putIfAbsent(key, TWO));
    assertEquals(2, s3.requests().get("PutObject"), "a 412 is not retried");
    assertArrayEquals(ONE, bucket.get(key));
    assertEquals(List.of(key), bucket.list(key, 10));

    String old = bucket.head(key).etag();
    assertTrue(old.matches("[0-9a-f]{32}"), old);
    bucket.put(key, TWO);
    assertFalse(bucket.deleteIfMatch(key, old));
    Bucket.Head head = bucket.head(key);
    assertEquals(TWO.length, head.size());
    assertTrue(bucket.deleteIfMatch(key, head.etag()));
    assertNull(bucket.head(key));
    assertFalse(bucket.deleteIfMatch(key, head.etag()));

    bucket.put(key, new byte[0]);
    assertEquals(0, bucket.get(key).length);
    bucket.delete(List.of(key, dir + "missing"));
    assertNull(bucket.head(key));
  }

  @Test
  void oneOfManyThreadsCreatesAKey() throws Exception {
    ExecutorService threads = Executors.newFixedThreadPool(64);
    try {
      int winners = 0;
      Callable<Boolean> put = () -> bucket.putIfAbsent(dir + "key", ONE);
      for (Future<Boolean> won : threads.invokeAll(Collections.nCopies(64, put))) {
        winners += won.get() ? 1 : 0;
      }
      assertEquals(1, winners);
    } finally {
      threads.shutdown();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"plain", ODD})
  void uploads(String name) throws Exception {
    String key = dir + name;
    String id = bucket.createUpload(key, Map.of("Gavel-Attempt", "First"));
    List<Part> parts = List.of(bucket.uploadPart(key, id, TWO));
    assertEquals(parts, bucket.listParts(key, id));
    assertEquals(List.of(new Pending(key, id)), bucket.listUploads(dir));
    assertNull(bucket.head(key));
    assertMentions(assertThrows(IOException.class, () -> bucket.complete(key, id, List.of(new Part("0".repeat(32), null, null)))),
        "CompleteMultipartUpload", root + "/" + name, "InvalidPart");
    bucket.complete(key, id, parts);
    bucket.complete(key, id, parts);
    assertEquals(Map.of("gavel-attempt", "First"), bucket.head(key).metadata());

    String aborted = bucket.createUpload(key, Map.of());
    List<Part> lost = List.of(bucket.uploadPart(key, aborted, ONE));
    bucket.abort(key, aborted);
    bucket.abort(key, aborted);
    assertEquals(List.of(), bucket.listParts(key, aborted));
    bucket.complete(key, aborted, lost);
    assertArrayEquals(TWO, bucket.get(key));
    assertEquals(List.of(), bucket.listUploads(dir));
  }

  @Test
  void listingsArePaged() throws Exception {
    Bucket paged = Bucket.of(open("fs.s3a.paging.maximum", "2"));
    List<String> keys = List.of(dir + "a", dir + "b/c", dir + "b/d", dir + "e", dir + "f");
    List<Pending> uploads = new ArrayList<>();
    for (String key : keys) {
      paged.put(key, ONE);
      uploads.add(new Pending(key, paged.createUpload(key, Map.of())));
    }
    assertEquals(keys, paged.list(dir, 100));
    assertEquals(3, s3.requests().get("ListObjectsV2"));
    assertEquals(keys.subList(0, 3), paged.list(dir, 3));
    List<Pending> listed = paged.listUploads(dir);
    assertEquals(Set.copyOf(uploads), Set.copyOf(listed));
    assertEquals(uploads.size(), listed.size());
    assertTrue(s3.requests().get("ListMultipartUploads") >= 3);

    s3.abortUploads(root + "/b/");
    assertEquals(Set.of(dir + "a", dir + "e", dir + "f"), Set.copyOf(s3.uploads(root + "/")));
  }

  @Test
  void deletesAreBatchedUnlessThatIsOff() throws Exception {
    List<String> keys = IntStream.range(0, 1_002).mapToObj(i -> dir + i).toList();
    for (int i : List.of(0, 999, 1_000, 1_001)) {
      bucket.put(keys.get(i), ONE);
    }
    s3.resetCounts();
    bucket.delete(List.of());
    bucket.delete(keys);
    assertEquals(Map.of("DeleteObjects", 2), s3.requests());
    assertEquals(List.of(), bucket.list(dir, 10));

    Bucket single = Bucket.of(open("fs.s3a.multiobjectdelete.enable", "false"));
    single.put(keys.get(1), ONE);
    s3.resetCounts();
    single.delete(keys.subList(0, 3));
    assertEquals(Map.of("DeleteObject", 3), s3.requests());
    assertNull(single.head(keys.get(1)));
  }

  @Test
  void aKeyThatABatchCannotDeleteIsReported() throws Exception {
    try (FakeS3 fake = new FakeS3()) {
      Bucket refusing = Bucket.of(open("fs.s3a.endpoint", fake.endpoint()));
      assertMentions(assertThrows(IOException.class, () -> refusing.delete(List.of("fine", FakeS3.STUCK_KEY))),
          "DeleteObject", "s3a://", "/" + FakeS3.STUCK_KEY, "AccessDenied");
    }
  }

  /** Three faults in a row are more than the SDK retries with the harness's settings. */
  @ParameterizedTest
  @ValueSource(strings = {"throttle", "error", "conflict", "lose-reply"})
  void everyRequestOutlastsFaults(String fault) throws Exception {
    List<String> operations = List.of("PutObject", "GetObject", "HeadObject", "ListObjectsV2", "CreateMultipartUpload",
        "UploadPart", "ListParts", "ListMultipartUploads", "CompleteMultipartUpload", "AbortMultipartUpload", "DeleteObject",
        "DeleteObjects");
    s3.inject(operations.stream().map(operation -> new S3.Rule(fault, operation, dir, 1, 3)).toArray(S3.Rule[]::new));
    boolean heard = !fault.equals("lose-reply");
    String key = dir + "key";
    assertEquals(heard, bucket.putIfAbsent(key, ONE));
    assertArrayEquals(ONE, bucket.get(key));
    assertEquals(List.of(key), bucket.list(dir, 10));
    assertEquals(heard, bucket.deleteIfMatch(key, bucket.head(key).etag()));
    String id = bucket.createUpload(key, Map.of());
    List<Part> parts = List.of(bucket.uploadPart(key, id, TWO));
    assertEquals(parts, bucket.listParts(key, id));
    assertTrue(bucket.listUploads(dir).contains(new Pending(key, id)));
    bucket.complete(key, id, parts);
    assertArrayEquals(TWO, bucket.get(key));
    bucket.abort(key, bucket.createUpload(key, Map.of()));
    bucket.delete(List.of(key, dir + "missing"));
    assertNull(bucket.head(key));
    assertEquals(Map.of(fault, 3 * operations.size()), s3.faults());
  }

  @Test
  void anErrorInsideA200IsRetried() throws Exception {
    String id = bucket.createUpload(dir + "key", Map.of());
    List<Part> parts = List.of(bucket.uploadPart(dir + "key", id, ONE));
    s3.inject(new S3.Rule("error-in-200", "", dir, 1, 5));
    bucket.complete(dir + "key", id, parts);
    assertEquals(Map.of("error-in-200", 5), s3.faults());
    assertArrayEquals(ONE, bucket.get(dir + "key"));
  }

  @ParameterizedTest
  @CsvSource({"throttle,SlowDown", "error,InternalError", "conflict,ConditionalRequestConflict", "error-in-200,InternalError",
      "lose-reply,''"})
  void retriesEndWithAClearError(String fault, String code) throws Exception {
    Bucket impatient = Bucket.of(open("fs.s3a.retry.limit", "1", "fs.s3a.retry.throttle.limit", "1"));
    String id = impatient.createUpload(dir + "key", Map.of());
    List<Part> parts = List.of(impatient.uploadPart(dir + "key", id, ONE));
    s3.inject(new S3.Rule(fault, "", dir, 1, 0));
    assertMentions(assertThrows(IOException.class, () -> impatient.complete(dir + "key", id, parts)),
        "CompleteMultipartUpload", root + "/key", code);
  }

  @Test
  void encryptionAndAclReachWrites() throws Exception {
    try (FakeS3 fake = new FakeS3()) {
      Bucket refusing = Bucket.of(open("fs.s3a.endpoint", fake.endpoint(), "fs.s3a.encryption.algorithm", "AES256",
          "fs.s3a.acl.default", "BucketOwnerFullControl"));
      List<Executable> writes = List.of(() -> refusing.put("key", ONE), () -> refusing.putIfAbsent("key", ONE),
          () -> refusing.createUpload("key", Map.of("name", "value")));
      assertEachSends(fake, "x-amz-server-side-encryption", writes);
      assertEachSends(fake, "x-amz-acl", writes);
    }
  }

  @Test
  void aCustomersKeyReachesAllThatNeedsIt() throws Exception {
    assumeTrue(V2, "SDK v1 sends a key only over TLS");
    try (FakeS3 fake = new FakeS3()) {
      Bucket refusing = Bucket.of(open("fs.s3a.endpoint", fake.endpoint(), "fs.s3a.encryption.algorithm", "SSE-C",
          "fs.s3a.encryption.key", Base64.getEncoder().encodeToString(new byte[32]), "fs.s3a.create.checksum.algorithm", "SHA1"));
      assertEachSends(fake, "x-amz-server-side-encryption-customer-key", List.of(() -> refusing.head("key"),
          () -> refusing.get("key"), () -> refusing.putIfAbsent("key", ONE), () -> refusing.createUpload("key", Map.of()),
          () -> refusing.uploadPart("key", "id", ONE), () -> refusing.listParts("key", "id"),
          () -> refusing.complete("key", "id", List.of(new Part("etag", null, null)))));
    }
  }

  /** Hadoop 3.3 ignores the setting for memory. */
  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void magicFilesWaitAsUploads(boolean inMemory) throws Exception {
    FileSystem fs = open(IN_MEMORY, String.valueOf(inMemory), "fs.s3a.multipart.size", "5M");
    String magic = MagicPaths.directory(fs, "/" + S3.key(root), "tag");
    byte[] large = new byte[11 << 20];
    new Random(1).nextBytes(large);
    List<String> names = List.of("out/" + ODD + "/odd", "out/empty", "out/large");
    List<byte[]> contents = List.of(ONE, new byte[0], large);
    for (int i = 0; i < names.size(); i++) {
      write(fs, magic + "/try-1/__base/" + names.get(i), contents.get(i));
    }
    write(fs, magic + "/try-10/__base/out/empty", TWO);

    s3.resetCounts();
    List<Written> files = MagicPaths.take(fs, magic + "/try-1");
    assertEquals(inMemory && V2 ? Map.of() : Map.of("ListObjectsV2", 1, "GetObject", 3), s3.requests());
    assertEquals(names.stream().map(name -> dir + name).toList(), files.stream().map(Written::key).toList());
    assertEquals(List.of(1, 1, 3), files.stream().map(file -> file.parts().size()).toList());
    assertEquals(List.of(), bucket.list(dir + "out", 10));
    Bucket paged = Bucket.of(open("fs.s3a.paging.maximum", "2"));
    for (int i = 0; i < files.size(); i++) {
      Written file = files.get(i);
      assertEquals(contents.get(i).length, file.size());
      assertEquals(file.parts(), paged.listParts(file.key(), file.id()));
      bucket.complete(file.key(), file.id(), file.parts());
      assertArrayEquals(contents.get(i), bucket.get(file.key()));
    }
    assertEquals(4, s3.requests().get("ListParts"));
    assertEquals(List.of(2L), MagicPaths.take(fs, magic + "/try-10").stream().map(Written::size).toList());
    assertEquals(List.of(), MagicPaths.take(fs, magic + "/idle"));
    if (inMemory && V2) {
      Class<?> tracker = Class.forName("org.apache.hadoop.fs.s3a.commit.magic.InMemoryMagicCommitTracker");
      for (String getter : List.of("getTaskAttemptIdToMpuMetadata", "getTaskAttemptIdToPath", "getPathToBytesWritten")) {
        assertEquals(Map.of(), tracker.getMethod(getter).invoke(null), getter);
      }
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void magicAtTheRootOfABucket(boolean inMemory) throws Exception {
    FileSystem fs = open(IN_MEMORY, String.valueOf(inMemory));
    String attempt = MagicPaths.directory(fs, "", S3.key(root)) + "/try";
    write(fs, attempt + "/__base/" + S3.key(root), ONE);
    assertEquals(List.of(S3.key(root)), MagicPaths.take(fs, attempt).stream().map(Written::key).toList());
  }

  /** The real server takes checksums of parts, but does not give them back. */
  @ParameterizedTest
  @ValueSource(strings = {"CRC32", "CRC32C", "SHA1", "SHA256"})
  void partsKeepTheirChecksums(String algorithm) throws Exception {
    assumeTrue(V2, "Hadoop 3.3 has no checksums");
    try (FakeS3 fake = new FakeS3()) {
      fake.checksumAlgorithm = algorithm;
      FileSystem fs = open("fs.s3a.endpoint", fake.endpoint(), "fs.s3a.create.checksum.algorithm", algorithm, IN_MEMORY, "true");
      String attempt = MagicPaths.directory(fs, "", "tag") + "/try";
      write(fs, attempt + "/__base/file", TWO);
      Part part = new Part("etag", algorithm, FakeS3.CHECKSUM);
      assertEquals(List.of(new Written("file", TWO.length, "id", List.of(part))), MagicPaths.take(fs, attempt));

      fake.requests.clear();
      assertEquals(part, Bucket.of(fs).uploadPart("file", "id", TWO));
      assertEquals(algorithm, fake.requests.get(0).headers().getFirst("x-amz-sdk-checksum-algorithm"));
      assertThrows(IOException.class, () -> Bucket.of(fs).complete("file", "id", List.of(part)));
      assertTrue(fake.requests.get(1).body().contains("<Checksum" + algorithm + ">" + FakeS3.CHECKSUM + "<"));
    }
  }

  @Test
  void bothShapesOfAPendingFileAreRead() throws Exception {
    String json = "{'destinationKey':'%s','length':5000000000,'uploadId':'id','etags':[%s]}";
    bucket.put(dir + "__base/a.pending", json.formatted("a", "'\\'one\\'','two'").replace('\'', '"').getBytes(UTF_8));
    bucket.put(dir + "__base/b.pending", json.formatted("b", "{'etag':'one','checksumAlgorithm':'CRC32','checksum':'sum'}")
        .replace('\'', '"').getBytes(UTF_8));
    assertEquals(List.of(
        new Written("a", 5_000_000_000L, "id", List.of(new Part("one", null, null), new Part("two", null, null))),
        new Written("b", 5_000_000_000L, "id", List.of(new Part("one", "CRC32", "sum")))),
        MagicPaths.take(open(), "/" + S3.key(root)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"fs.s3a.committer.magic.enabled", "fs.s3a.multipart.uploads.enabled"})
  void magicThatIsOffIsExplained(String setting) throws Exception {
    FileSystem fs = open(setting, "false");
    assertMentions(assertThrows(IOException.class, () -> MagicPaths.directory(fs, "", "tag")), setting);
    assertMentions(assertThrows(IOException.class, () -> MagicPaths.take(fs, "/attempt")), setting);
  }

  @Test
  void magicRefusesWhatWouldLoseFiles() throws Exception {
    FileSystem fs = open();
    String magic = MagicPaths.directory(fs, "/" + S3.key(root), "tag");
    assertMentions(assertThrows(IOException.class, () -> MagicPaths.directory(fs, magic, "tag")), "takes for a magic path");
    // S3A writes files with these endings as ordinary objects.
    for (String name : List.of("data.pending", "data.pendingset")) {
      write(fs, magic + "/" + name + "-try/__base/" + name, ONE);
      assertMentions(assertThrows(IOException.class, () -> MagicPaths.take(fs, magic + "/" + name + "-try")), "__base/" + name);
    }
  }

  /** Other tests rely on these calls, which could break since the class path has only some modules of the SDK. */
  @Test
  void s3aWritesRenamesAndReads() throws Exception {
    FileSystem fs = open();
    write(fs, "/" + dir + "from", TWO);
    assertTrue(fs.rename(new Path(root, "from"), new Path(root, "to")));
    try (var in = fs.open(new Path(root, "to"))) {
      assertArrayEquals(TWO, in.readAllBytes());
    }
  }

  @Test
  void onlyS3aIsServedAndAskingNeedsNoSdk() throws Exception {
    assertTrue(Bucket.serves(new S3AFileSystem() {}));
    assertMentions(assertThrows(IOException.class, () -> Bucket.of(FileSystem.getLocal(new Configuration()))), "not by S3A");
    List<URL> jars = new ArrayList<>();
    for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
      if (!entry.matches(".*(hadoop-aws|amazonaws|software.amazon).*")) {
        jars.add(new File(entry).toURI().toURL());
      }
    }
    try (URLClassLoader bare = new URLClassLoader(jars.toArray(URL[]::new), ClassLoader.getPlatformClassLoader())) {
      assertThrows(ClassNotFoundException.class, () -> bare.loadClass(S3AFileSystem.class.getName()));
      Object local = bare.loadClass("org.apache.hadoop.fs.LocalFileSystem").getConstructor().newInstance();
      assertEquals(false, bare.loadClass(Bucket.class.getName())
          .getMethod("serves", bare.loadClass(FileSystem.class.getName())).invoke(null, local));
    }
  }

  /** Takes settings as alternating names and values. The file system refuses any request outside an audit span. */
  private FileSystem open(String... settings) throws IOException {
    Configuration configuration = s3.configuration();
    configuration.set("fs.s3a.audit.enabled", "true");
    configuration.set("fs.s3a.audit.reject.out.of.span.operations", "true");
    for (int i = 0; i < settings.length; i += 2) {
      configuration.set(settings[i], settings[i + 1]);
    }
    FileSystem fs = FileSystem.newInstance(URI.create(root), configuration);
    opened.add(fs);
    return fs;
  }

  private static void write(FileSystem fs, String path, byte[] content) throws IOException {
    try (var out = fs.create(new Path(path))) {
      out.write(content);
    }
  }

  private static void assertEachSends(FakeS3 fake, String header, List<Executable> calls) {
    for (int i = 0; i < calls.size(); i++) {
      fake.requests.clear();
      assertThrows(IOException.class, calls.get(i));
      assertNotNull(fake.requests.get(0).headers().getFirst(header), header + " of call " + i);
    }
  }

  private static void assertMentions(IOException e, String... texts) {
    for (String text : texts) {
      assertTrue(e.getMessage().contains(text), "No \"" + text + "\" in " + e);
    }
  }
}
