package gavel.spark.harness;

import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler;

/** Runs a ResourceManager and one NodeManager, and writes their clients' settings to the file that it is given. */
final class YarnMain {
  static final String READY = "YARN is ready";

  private YarnMain() {}

  public static void main(String[] args) {
    try (MiniYARNCluster cluster = new MiniYARNCluster("yarn", 1, 1, 1)) {
      cluster.init(settings());
      cluster.start();
      Await.until("the NodeManager", () -> !cluster.getResourceManager().getRMContext().getRMNodes().isEmpty());
      try (OutputStream site = Files.newOutputStream(Path.of(args[0]))) {
        cluster.getConfig().writeXml(site);
      }
      System.out.println(READY);
      System.in.read(); // Returns if the test's JVM dies.
    } catch (Exception | LinkageError e) {
      e.printStackTrace();
    }
    System.exit(1); // Hadoop's threads would keep the JVM alive.
  }

  static YarnConfiguration settings() {
    YarnConfiguration conf = new YarnConfiguration();
    conf.set(YarnConfiguration.RM_BIND_HOST, "127.0.0.1");
    conf.set(YarnConfiguration.NM_BIND_HOST, "127.0.0.1");
    // The default scheduler needs a file of queues.
    conf.set(YarnConfiguration.RM_SCHEDULER, FifoScheduler.class.getName());
    // A node whose disk is nine tenths full would get no containers.
    conf.setBoolean(YarnConfiguration.NM_DISK_HEALTH_CHECK_ENABLE, false);
    // Containers are handed out, and found dead, at heartbeats.
    conf.setLong(YarnConfiguration.RM_NM_HEARTBEAT_INTERVAL_MS, 100);
    return conf;
  }
}
