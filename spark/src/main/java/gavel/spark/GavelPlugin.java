package gavel.spark;

import gavel.spark.client.Lease;
import gavel.spark.hosts.Hosts;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.api.plugin.SparkPlugin;

/** The entry point: {@code spark.plugins=gavel.spark.GavelPlugin}. It holds the job while the SparkContext lives. */
public final class GavelPlugin implements SparkPlugin {
  @Override
  public DriverPlugin driverPlugin() {
    return new Driver();
  }

  @Override
  public ExecutorPlugin executorPlugin() {
    return null;
  }

  private static final class Driver implements DriverPlugin {
    private Lease lease;
    private Hosts hosts;

    @Override
    public Map<String, String> init(SparkContext spark, PluginContext context) {
      try {
        lease = Settings.acquire(spark.conf());
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new IllegalStateException("Interrupted while waiting for the Gavel job", e);
      }
      if (!lease.finished()) {
        hosts = new Hosts(spark, lease);
      }
      return Map.of();
    }

    /** The first call after the scheduler exists. */
    @Override
    public void registerMetrics(String appId, PluginContext context) {
      if (hosts != null) {
        hosts.start();
      }
    }

    @Override
    public void shutdown() {
      try (Lease held = lease) {
        if (hosts != null) {
          hosts.close();
        }
      }
    }
  }
}
