package gavel.spark.client;

import java.net.URI;
import java.net.http.HttpRequest;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/**
 * What one try asks of a server, which may hold it for {@code hold} and has {@code connectTimeout} to take a connection.
 * The cluster is empty if any may answer, and the credentials are null without TLS.
 */
record Call(String method, byte[] json, String cluster, Credentials credentials, Duration hold, Duration connectTimeout) {
  /** An empty batch from the same caller. A server answers it once there is a leader that works. */
  Call probe() {
    return new Call("Batch", "{}".getBytes(StandardCharsets.UTF_8), cluster, credentials, Duration.ZERO, connectTimeout);
  }

  HttpRequest to(String address) {
    String scheme = credentials == null ? "http://" : "https://";
    HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(scheme + address + "/gavel.v1.CoordinatorService/" + method))
        .header("Content-Type", "application/json").POST(HttpRequest.BodyPublishers.ofByteArray(json));
    if (!cluster.isEmpty()) {
      request.header("Gavel-Cluster", cluster);
    }
    if (credentials != null) {
      request.header("Authorization", credentials.authorization());
    }
    return request.build();
  }
}
