package gavel.spark.hosts;

import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.Spark;
import java.io.IOException;
import java.net.Socket;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A Master and three Workers of one core. Each has its own loopback address, so Spark sees three hosts. */
final class Standalone implements AutoCloseable {
  static final String DRIVER = "127.0.0.1";
  static final String A = "127.0.0.2";
  static final String B = "127.0.0.3";
  static final String C = "127.0.0.4";
  static final List<String> HOSTS = List.of(A, B, C);

  private final int port = GavelCluster.freePorts(2);
  private final String url = "spark://" + DRIVER + ":" + port;
  private final Child master;
  private final Map<String, Child> workers = new HashMap<>();

  Standalone() throws Exception {
    master = Spark.java("org.apache.spark.deploy.master.Master", Map.of(), Map.of(),
        "--host", DRIVER, "--port", "" + port, "--webui-port", "0");
    master.await("the Master's port", () -> listening(DRIVER, port));
    for (String host : HOSTS) {
      start(host);
    }
  }

  static boolean listening(String host, int port) {
    try (Socket socket = new Socket(host, port)) {
      return true;
    } catch (IOException refused) {
      return false;
    }
  }

  void start(String host) throws Exception {
    workers.put(host, Spark.java("org.apache.spark.deploy.worker.Worker", Map.of(),
        Map.of("SPARK_LOCAL_IP", host, "SPARK_LOCAL_HOSTNAME", host),
        "--host", host, "--webui-port", "0", "--cores", "1", "--memory", "1g", url));
  }

  /** {@code kill -9} of a Worker and its executor. */
  void kill(String host) {
    workers.remove(host).close();
  }

  /** Starts a driver that runs the steps of that class as it is told to. */
  Remote driver(Class<? extends Application> steps, GavelCluster gavel) throws Exception {
    return new Remote(Spark.submit(Application.class, url, Map.of("spark.shuffle.service.port", "" + (port + 1)),
        steps.getName(), gavel.servers(), Scratch.directory("gates").toString()));
  }

  @Override
  public void close() {
    workers.values().forEach(Child::close);
    master.close();
  }
}
