package gavel.spark.client;

import java.net.InetAddress;
import java.net.URI;
import java.net.UnknownHostException;
import java.net.http.HttpRequest;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/**
 * The request that one try sends to a server.
 *
 * @param cluster the id of the cluster that must answer, or empty if any may
 * @param credentials null without TLS
 * @param hold how long the server may hold the request before it answers
 * @param connectTimeout how long the server has to accept a connection
 */
record Call(String method, byte[] json, String cluster, Credentials credentials, Duration hold, Duration connectTimeout) {
  /** An empty batch from the same caller. A server answers it once there is a leader that works. */
  Call probe() {
    return new Call("Batch", "{}".getBytes(StandardCharsets.UTF_8), cluster, credentials, Duration.ZERO, connectTimeout);
  }

  HttpRequest to(String address) throws UnknownHostException {
    String scheme = credentials == null ? "http://" : "https://";
    URI uri = URI.create(scheme + withoutUnderscore(address) + "/gavel.v1.CoordinatorService/" + method);
    HttpRequest.Builder request = HttpRequest.newBuilder(uri)
        .header("Content-Type", "application/json").POST(HttpRequest.BodyPublishers.ofByteArray(json));
    if (!cluster.isEmpty()) {
      request.header("Gavel-Cluster", cluster);
    }
    if (credentials != null) {
      request.header("Authorization", credentials.authorization());
    }
    return request.build();
  }

  /**
   * HttpClient refuses a host name with an underscore, as many containers' names have. The IP address can replace it, since the
   * server's certificate is not checked against its address.
   */
  private static String withoutUnderscore(String address) throws UnknownHostException {
    if (!address.contains("_")) {
      return address;
    }
    int colon = address.lastIndexOf(':');
    String ip = InetAddress.getByName(address.substring(0, colon)).getHostAddress();
    return (ip.contains(":") ? "[" + ip + "]" : ip) + address.substring(colon);
  }
}
