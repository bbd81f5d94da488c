package gavel.spark.harness;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.ApplicationInitializationContext;
import org.apache.hadoop.yarn.server.api.ApplicationTerminationContext;
import org.apache.hadoop.yarn.server.api.AuxiliaryService;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Spark's external shuffle service inside a NodeManager, on that node's address. Spark's own would listen on every interface. */
public final class NodeShuffleService extends AuxiliaryService {
  static final String NAME = "spark_shuffle";
  static final String PORT_KEY = "spark.shuffle.service.port";
  static final String STOPPED = "No shuffle is served any more by ";

  private final Set<String> applications = ConcurrentHashMap.newKeySet();
  private ExternalBlockHandler handler;
  private TransportServer server;

  public NodeShuffleService() {
    super(NAME);
  }

  @Override
  protected void serviceStart() throws IOException {
    Configuration node = getConfig();
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(Map.of("spark.shuffle.io.serverThreads", "1")));
    handler = new ExternalBlockHandler(conf, null);
    server = new TransportContext(conf, handler, true)
        .createServer(node.get(YarnConfiguration.NM_BIND_HOST), node.getInt(PORT_KEY, 0), List.of());
  }

  @Override
  protected void serviceStop() {
    if (server != null) {
      // Open connections outlive the server for a moment.
      applications.forEach(application -> handler.applicationRemoved(application, false));
      server.close();
      System.out.println(STOPPED + getConfig().get(YarnConfiguration.NM_BIND_HOST));
    }
  }

  @Override
  public void initializeApplication(ApplicationInitializationContext context) {
    applications.add(context.getApplicationId().toString());
  }

  @Override
  public void stopApplication(ApplicationTerminationContext context) {}

  @Override
  public ByteBuffer getMetaData() {
    return ByteBuffer.allocate(0);
  }
}
