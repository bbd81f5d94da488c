package gavel.spark.s3;

import com.sun.net.httpserver.Headers;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** Records requests and refuses them, to test what the real server does not show. A batch delete fails for only one key. */
final class FakeS3 implements AutoCloseable {
  static final String STUCK_KEY = "stuck";
  static final String CHECKSUM = "c3Vt";

  record Request(Headers headers, String body) {}

  final List<Request> requests = new CopyOnWriteArrayList<>();
  /** If set, it creates uploads and takes parts, and gives each part a checksum of this kind. */
  volatile String checksumAlgorithm;
  private final HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);

  FakeS3() throws IOException {
    server.createContext("/", this::answer);
    server.start();
  }

  String endpoint() {
    return "http://127.0.0.1:" + server.getAddress().getPort();
  }

  private void answer(HttpExchange exchange) throws IOException {
    try (exchange) {
      requests.add(new Request(exchange.getRequestHeaders(),
          new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8)));
      String method = exchange.getRequestMethod();
      String query = String.valueOf(exchange.getRequestURI().getQuery());
      if (query.startsWith("delete")) {
        reply(exchange, 200,
            "<DeleteResult><Error><Key>" + STUCK_KEY + "</Key><Code>InternalError</Code></Error></DeleteResult>");
      } else if (checksumAlgorithm != null && query.startsWith("uploads")) {
        reply(exchange, 200, "<InitiateMultipartUploadResult><UploadId>id</UploadId></InitiateMultipartUploadResult>");
      } else if (checksumAlgorithm != null && method.equals("PUT")) {
        exchange.getResponseHeaders().add("ETag", "\"etag\"");
        exchange.getResponseHeaders().add("x-amz-checksum-" + checksumAlgorithm, CHECKSUM);
        reply(exchange, 200, "");
      } else {
        reply(exchange, 403, method.equals("HEAD") ? "" : "<Error><Code>AccessDenied</Code><Message>No</Message></Error>");
      }
    }
  }

  private static void reply(HttpExchange exchange, int status, String body) throws IOException {
    exchange.sendResponseHeaders(status, body.isEmpty() ? -1 : body.length());
    if (!body.isEmpty()) {
      exchange.getResponseBody().write(body.getBytes(StandardCharsets.US_ASCII));
    }
  }

  @Override
  public void close() {
    server.stop(0);
  }
}
