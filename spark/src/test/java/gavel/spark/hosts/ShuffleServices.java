package gavel.spark.hosts;

import gavel.spark.harness.Await;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Spark's external shuffle service for each host. A Worker's own would listen on every interface. */
final class ShuffleServices {
  private final int port = Integer.getInteger("spark.shuffle.service.port");
  private final TransportConf conf =
      new TransportConf("shuffle", new MapConfigProvider(Map.of("spark.shuffle.io.serverThreads", "1")));
  /** These outlive a service's stop, as the executors' registrations do in a real service's database. */
  private final Map<String, TransportContext> contexts = new HashMap<>();
  private final Map<String, TransportServer> servers = new HashMap<>();

  void startAll() throws IOException {
    for (String host : Standalone.HOSTS) {
      if (!contexts.containsKey(host)) {
        contexts.put(host, new TransportContext(conf, new ExternalBlockHandler(conf, null), true));
      }
      servers.computeIfAbsent(host, stopped -> contexts.get(host).createServer(host, port, List.of()));
    }
  }

  void stop(String host) throws Exception {
    servers.remove(host).close();
    // Java closes the socket only at its selector's next turn. Until then, a new service could not bind the port.
    Await.until("the shuffle service of " + host + " to stop", () -> !Standalone.listening(host, port));
  }
}
