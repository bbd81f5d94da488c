package gavel.spark.harness;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import gavel.spark.client.Client;
import gavel.spark.client.Credentials;
import java.io.IOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;

/** Three {@code gavel server} processes on loopback, built from this repository. */
public final class GavelCluster implements AutoCloseable {
  private static final int SERVERS = 3;
  private static Path binary;

  private final Path directory = Scratch.directory("gavel");
  private final List<String> addresses = new ArrayList<>();
  private final Child[] servers = new Child[SERVERS];
  private final Client client;
  private final boolean secured;

  public GavelCluster() throws Exception {
    this(false);
  }

  /** A secured cluster gives applications a driver's token. */
  public GavelCluster(boolean secured) throws Exception {
    this.secured = secured;
    binary();
    if (secured) {
      gavel("credentials", "init", "keys");
      gavel("credentials", "token", "--authority", "keys/authority", "--out", "keys/driver", "--role", "driver");
    }
    // A server joins whatever answers at its peers' addresses. With a loopback address of its own, this cluster
    // cannot meet another test's, which may take the same free ports at the same moment.
    ThreadLocalRandom random = ThreadLocalRandom.current();
    String host = "127." + random.nextInt(64, 128) + "." + random.nextInt(256) + "." + random.nextInt(1, 255);
    int base = freePorts(3 * SERVERS);
    for (int i = 0; i < SERVERS; i++) {
      addresses.add(host + ":" + (base + 3 * i));
    }
    for (int i = 0; i < SERVERS; i++) {
      start(i);
    }
    client = new Client(servers(), Duration.ofMinutes(1), secured ? Credentials.read(keys("admin")) : null);
    client.call("ListJobs", Client.object());
  }

  /** A directory of a secured cluster's credentials. */
  public Path keys(String holder) {
    return directory.resolve("keys").resolve(holder);
  }

  private Map<String, String> environment(String holder) {
    return secured ? Map.of("GAVEL_CREDENTIALS", keys(holder).toString()) : Map.of();
  }

  /** Runs a gavel command to its end, and gives what it printed. */
  public String gavel(String... arguments) throws Exception {
    List<String> command = new ArrayList<>(List.of(arguments));
    command.add(0, binary().toString());
    try (Child child = new Child(directory.resolve("printed"), directory, environment("admin"), command)) {
      child.awaitSuccess();
      return child.output();
    }
  }

  /** Starts a gavel command that keeps running, such as an agent. */
  public Child background(String... arguments) throws Exception {
    List<String> command = new ArrayList<>(List.of(arguments));
    command.add(0, binary().toString());
    return new Child(Files.createTempFile(directory, arguments[0] + "-", ".log"), directory, environment("admin"), command);
  }

  /** The gavel command, built once for each test JVM. */
  public static synchronized Path binary() throws Exception {
    if (binary == null) {
      Path built = Scratch.directory("go").resolve("gavel");
      try (Child go = new Child(built.resolveSibling("log"), Path.of(System.getProperty("gavel.repo")),
          Map.of(), List.of("go", "build", "-buildvcs=false", "-o", built.toString(), "./cmd/gavel"))) {
        go.awaitSuccess();
      }
      binary = built;
    }
    return binary;
  }

  /** The first of some free loopback ports in a row, below the range that the kernel hands out. */
  public static int freePorts(int count) {
    // The two test JVMs have separate ranges, since a port stays free until the test's process binds it.
    int lowest = 12_000 + 3_500 * (Integer.getInteger("gavel.fork", 0) % 2);
    for (int tries = 0; tries < 100; tries++) {
      int base = ThreadLocalRandom.current().nextInt(lowest, lowest + 3_400);
      try {
        for (int port = base; port < base + count; port++) {
          new ServerSocket(port, 1, InetAddress.getLoopbackAddress()).close();
          new DatagramSocket(port, InetAddress.getLoopbackAddress()).close();
        }
        return base;
      } catch (IOException taken) {
        continue;
      }
    }
    throw new AssertionError("No free ports");
  }

  public String servers() {
    return String.join(",", addresses);
  }

  public Client client() {
    return client;
  }

  /** The settings that put an application under Gavel. The short lease lets a successor in soon. */
  public Map<String, String> settings(String job) {
    Map<String, String> settings = new HashMap<>(Map.of("spark.plugins", "gavel.spark.GavelPlugin",
        "spark.gavel.servers", servers(), "spark.gavel.job", job, "spark.gavel.ttl", "3s"));
    if (secured) {
      settings.put("spark.gavel.credentials", keys("driver").toString());
    }
    return settings;
  }

  /** Starts a server, or restarts one that was killed. */
  public void start(int server) throws Exception {
    servers[server] = new Child(Files.createTempFile(directory, "server" + server + "-", ".log"), directory,
        environment("server"),
        List.of(binary().toString(), "server", "--data-dir", "data" + server, "--bind", addresses.get(server),
            "--join", servers(), "--expect", String.valueOf(SERVERS)));
  }

  public void kill(int server) {
    if (servers[server] != null) {
      servers[server].close();
      servers[server] = null;
    }
  }

  /** Freezes a server. Its port still takes connections, and nothing answers on them. */
  public void pause(int server) throws Exception {
    servers[server].pause();
  }

  public void resume(int server) throws Exception {
    servers[server].resume();
  }

  public int leader() throws Exception {
    int[] leader = {-1};
    Await.until("a leader", () -> {
      JsonNode reply = new ObjectMapper().readTree(gavel("status", "--json", "--servers", servers()));
      leader[0] = addresses.indexOf(reply.path("leader").asText());
      return leader[0] >= 0;
    });
    return leader[0];
  }

  @Override
  public void close() {
    for (int i = 0; i < SERVERS; i++) {
      kill(i);
    }
  }
}
