package gavel.spark;

import gavel.spark.client.Lease;
import gavel.spark.hosts.Hosts;
import gavel.spark.write.Writes;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import org.apache.spark.SparkConf;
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
    private Writes writes;
    private Hosts hosts;

    @Override
    public Map<String, String> init(SparkContext spark, PluginContext context) {
      String setting = spark.conf().get(JobName.KEY, "");
      lease = acquire(spark.conf());
      boolean ready = false;
      try {
        writes = Writes.install(spark, lease, setting, job -> acquire(spark.getConf().set(JobName.KEY, job)));
        hosts = lease.finished() ? null : new Hosts(spark, lease);
        ready = true;
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      } finally {
        // Spark does not shut down a plugin that failed to start.
        if (!ready) {
          shutdown();
        }
      }
      return Map.of();
    }

    private static Lease acquire(SparkConf conf) {
      try {
        return Settings.acquire(conf);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new IllegalStateException("Interrupted while waiting for the Gavel job", e);
      }
    }

    /** Spark's first call to the plugin after the scheduler exists. */
    @Override
    public void registerMetrics(String appId, PluginContext context) {
      if (hosts != null) {
        hosts.start();
      }
      // This can take long, so it is not done in init, which counts against spark.yarn.am.waitTime. By now YARN's application
      // master has stopped waiting, and the application is still in SparkContext's constructor.
      writes.finishInterruptedPublishes();
    }

    @Override
    public void shutdown() {
      try (Lease held = lease; Writes installed = writes) {
        if (hosts != null) {
          hosts.close();
        }
      }
    }
  }
}
