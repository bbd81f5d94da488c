package gavel.spark.client;

import java.net.http.HttpClient;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import javax.net.ssl.SSLContext;

/** This JVM's HTTP clients. Each has threads and connections, so the tasks' copies of a {@link Client} share one. */
final class HttpClients {
  private static final Map<Key, HttpClient> SHARED = new ConcurrentHashMap<>();

  private record Key(SSLContext tls, Duration connectTimeout) {}

  private HttpClients() {}

  /** The credentials are null without TLS. */
  static HttpClient of(Credentials credentials, Duration connectTimeout) {
    return SHARED.computeIfAbsent(new Key(credentials == null ? null : credentials.tls(), connectTimeout), HttpClients::build);
  }

  private static HttpClient build(Key key) {
    // With HTTP/2 all calls would share a connection, and stall together if it did.
    HttpClient.Builder http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1)
        .proxy(HttpClient.Builder.NO_PROXY).followRedirects(HttpClient.Redirect.NEVER).connectTimeout(key.connectTimeout());
    return (key.tls() == null ? http : http.sslContext(key.tls())).build();
  }
}
