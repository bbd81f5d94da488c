package gavel.spark.client;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;

/** A server whose replies a test gives byte for byte. It counts calls and connections. */
final class FakeServer implements AutoCloseable {
  static final String SILENCE = "";

  interface Script {
    /** What to send. Null closes the connection instead. */
    String replyTo(String method) throws Exception;
  }

  private final ServerSocket listener = new ServerSocket(0, 100, InetAddress.getByName("127.0.0.1"));
  private final List<Socket> connections = new CopyOnWriteArrayList<>();
  private final List<String> methods = new CopyOnWriteArrayList<>();
  private final CompletableFuture<Void> accepting;
  private volatile Script script;

  FakeServer(Script script) throws IOException {
    this.script = script;
    accepting = CompletableFuture.runAsync(this::accept, task -> new Thread(task).start());
  }

  /** A whole reply of the cluster "one". The leader is empty if this server leads. */
  static String answer(long term, String leader) {
    String body = "{\"term\":" + term + "}";
    return "HTTP/1.1 200 OK\r\nGavel-Cluster: one\r\nGavel-Term: " + term + "\r\n"
        + (leader.isEmpty() ? "" : "Gavel-Leader: " + leader + "\r\n") + "Content-Length: " + body.length() + "\r\n\r\n" + body;
  }

  void play(Script script) {
    this.script = script;
  }

  String address() {
    return "127.0.0.1:" + listener.getLocalPort();
  }

  int calls(String method) {
    return Collections.frequency(methods, method);
  }

  int accepted() {
    return connections.size();
  }

  long open() {
    return connections.stream().filter(connection -> !connection.isClosed()).count();
  }

  private void accept() {
    try {
      while (true) {
        Socket connection = listener.accept();
        connections.add(connection);
        new Thread(() -> serve(connection)).start();
      }
    } catch (IOException closed) {
      return;
    }
  }

  private void serve(Socket connection) {
    try (connection) {
      BufferedReader in = new BufferedReader(new InputStreamReader(connection.getInputStream(), StandardCharsets.ISO_8859_1));
      for (String first = in.readLine(); first != null; first = in.readLine()) {
        skipRest(in);
        String method = first.replaceAll(".*Service/| HTTP.*", "");
        Script current = script;
        methods.add(method);
        String reply = current.replyTo(method);
        if (reply == null) {
          return;
        }
        connection.getOutputStream().write(reply.getBytes(StandardCharsets.ISO_8859_1));
      }
    } catch (Exception hungUp) {
      return;
    }
  }

  private static void skipRest(BufferedReader in) throws IOException {
    long length = 0;
    for (String header = in.readLine(); !header.isEmpty(); header = in.readLine()) {
      if (header.startsWith("Content-Length: ")) {
        length = Long.parseLong(header.split(" ")[1]);
      }
    }
    in.skip(length);
  }

  @Override
  public void close() throws IOException {
    listener.close();
    accepting.join(); // It can take one more connection while it closes.
    for (Socket connection : connections) {
      connection.close();
    }
  }
}
