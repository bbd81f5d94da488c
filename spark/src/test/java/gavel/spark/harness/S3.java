package gavel.spark.harness;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.conf.Configuration;

/**
 * A real S3 server behind a proxy that adds faults: {@code internal/s3test/serve}, which needs {@code weed} on the PATH.
 * All tests of a JVM share it, so one that changes the proxy must {@link #reset} it.
 */
public final class S3 {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static S3 shared;

  private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private final AtomicInteger roots = new AtomicInteger();
  private final JsonNode server;

  /** Mirrors Rule in {@code internal/s3test}. An empty operation or key matches all, and zero times is no limit. */
  public record Rule(String fault, String operation, String key, int every, int times) {}

  private S3() throws Exception {
    Path directory = Scratch.directory("s3");
    Path binary = directory.resolve("s3serve");
    try (Child go = new Child(directory.resolve("build.log"), Path.of(System.getProperty("gavel.repo")), Map.of(),
        List.of("go", "build", "-buildvcs=false", "-o", binary.toString(), "./internal/s3test/serve"))) {
      go.awaitSuccess();
    }
    // Never closed: a Child ends with the JVM.
    Child child = new Child(directory.resolve("log"), directory, Map.of(), List.of(binary.toString(), directory.toString()));
    child.awaitOutput("}\n");
    server = JSON.readTree(child.output().substring(child.output().indexOf('{')));
  }

  /** Starts the server at the first call. */
  public static synchronized S3 shared() throws Exception {
    if (shared == null) {
      shared = new S3();
    }
    return shared;
  }

  /** A URL with nothing under it, and no slash at its end. */
  public String root(String name) {
    return "s3a://" + server.get("bucket").asText() + "/" + name + "-" + roots.incrementAndGet();
  }

  /** Hadoop's settings for going through the proxy. With a region and keys given, nothing asks the metadata service. */
  public Map<String, String> settings() {
    return new HashMap<>(Map.of(
        "fs.s3a.endpoint", server.get("endpoint").asText(),
        "fs.s3a.endpoint.region", "us-east-1",
        "fs.s3a.path.style.access", "true",
        "fs.s3a.aws.credentials.provider", "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "fs.s3a.access.key", server.get("accessKey").asText(),
        "fs.s3a.secret.key", server.get("secretKey").asText(),
        "fs.s3a.retry.interval", "5ms",
        "fs.s3a.retry.throttle.interval", "5ms",
        // The SDK's own pauses cannot be shortened, so most retries are left to S3A.
        "fs.s3a.attempts.maximum", "1"));
  }

  public Map<String, String> sparkSettings() {
    Map<String, String> settings = new HashMap<>();
    settings().forEach((key, value) -> settings.put("spark.hadoop." + key, value));
    return settings;
  }

  public Configuration configuration() {
    Configuration configuration = new Configuration();
    settings().forEach(configuration::set);
    return configuration;
  }

  /** For a test's own reads and writes, which then meet no fault and are not counted. Use FileSystem.newInstance. */
  public Configuration directConfiguration() {
    Configuration configuration = configuration();
    configuration.set("fs.s3a.endpoint", server.get("direct").asText());
    return configuration;
  }

  /** Replaces the proxy's settings, which mirror Settings in {@code internal/s3test}, such as {@code delayMs}. */
  public void set(Map<String, ?> settings) throws Exception {
    Map<String, Object> all = new HashMap<>(settings);
    // Spark's readers fail on a directory that SeaweedFS still lists after its last object has gone.
    all.put("hideEmptyDirs", true);
    control("PUT", "settings", JSON.writeValueAsString(all));
  }

  /** Replaces the proxy's settings with these rules alone. */
  public void inject(Rule... rules) throws Exception {
    set(Map.of("rules", rules));
  }

  /** Clears the proxy's settings and counts. */
  public void reset() throws Exception {
    set(Map.of());
    resetCounts();
  }

  public void resetCounts() throws Exception {
    control("DELETE", "counts", "");
  }

  /** How many requests there were of each operation, such as PutObject, retries included. */
  public Map<String, Integer> requests() throws Exception {
    return counts("operations");
  }

  /** How often each fault fired. */
  public Map<String, Integer> faults() throws Exception {
    return counts("faults");
  }

  /** The key of each pending upload whose URL starts with this one. */
  public List<String> uploads(String url) throws Exception {
    List<String> keys = new ArrayList<>();
    control("GET", uploadsPath(url), "").forEach(upload -> keys.add(upload.get("key").asText()));
    return keys;
  }

  /** Aborts those uploads, as a lifecycle rule would. */
  public void abortUploads(String url) throws Exception {
    control("DELETE", uploadsPath(url), "");
  }

  /** The key in an s3a URL. */
  public static String key(String url) {
    return url.substring(url.indexOf('/', "s3a://".length()) + 1);
  }

  private static String uploadsPath(String url) {
    return "uploads?prefix=" + URLEncoder.encode(key(url), StandardCharsets.UTF_8);
  }

  private Map<String, Integer> counts(String kind) throws Exception {
    JsonNode json = control("GET", "counts", "").get(kind);
    Map<String, Integer> counts = new HashMap<>();
    json.fieldNames().forEachRemaining(name -> counts.put(name, json.get(name).asInt()));
    return counts;
  }

  private JsonNode control(String method, String path, String body) throws Exception {
    HttpResponse<String> reply = http.send(HttpRequest.newBuilder(URI.create(server.get("endpoint").asText() + "/_proxy/" + path))
        .method(method, HttpRequest.BodyPublishers.ofString(body)).timeout(Await.LIMIT).build(),
        HttpResponse.BodyHandlers.ofString());
    if (reply.statusCode() / 100 != 2) {
      throw new IOException("The proxy refused " + method + " " + path + ": " + reply.body());
    }
    return JSON.readTree(reply.body());
  }
}
