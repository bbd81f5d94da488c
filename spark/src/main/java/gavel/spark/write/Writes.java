package gavel.spark.write;

import gavel.spark.client.Lease;
import gavel.spark.resume.Draws;
import gavel.spark.s3.Bucket;
import gavel.spark.store.LocalStore;
import java.io.IOException;
import java.util.List;
import java.util.function.Function;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.sql.execution.datasources.SQLHadoopMapReduceCommitProtocol;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Puts a SparkContext's file writes under Gavel. */
public final class Writes implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Writes.class);
  private static final String EXTENSIONS = "spark.sql.extensions";
  /** Static, since Spark instantiates the extension by name and can pass it nothing. A JVM has at most one SparkContext. */
  private static volatile Writes current;

  private final SparkContext spark;
  private final Runs runs;
  private final ReadLog readLog;

  private Writes(SparkContext spark, Runs runs) {
    this.spark = spark;
    this.runs = runs;
    this.readLog = new ReadLog(spark);
  }

  /**
   * Must run before any SparkSession exists.
   *
   * @param jobSetting the lease's job as the user spelled it, which is how a session may inherit it
   * @param acquire acquires a job that a session names
   */
  public static Writes install(SparkContext spark, Lease lease, String jobSetting, Function<String, Lease> acquire)
      throws IOException {
    Writes writes = new Writes(spark, new Runs(spark, lease, jobSetting, acquire));
    SparkConf conf = spark.conf();
    String extensions = conf.get(EXTENSIONS, "");
    if (!extensions.contains(Extension.class.getName())) {
      conf.set(EXTENSIONS, (extensions.isBlank() ? "" : extensions + ",") + Extension.class.getName());
    }
    String stock = conf.get(JobProtocol.KEY, JobProtocol.class.getName());
    if (stock.equals(JobProtocol.class.getName())) {
      conf.setIfMissing(JobProtocol.STOCK_KEY, SQLHadoopMapReduceCommitProtocol.class.getName());
    } else {
      conf.set(JobProtocol.STOCK_KEY, stock);
    }
    conf.set(JobProtocol.KEY, JobProtocol.class.getName());
    RddSave.install(spark);
    spark.addSparkListener(writes.readLog);
    spark.addSparkListener(new TaskReports(writes.runs));
    spark.addSparkListener(Clients.onLeaving(client -> {
      writes.readLog.forget(client);
      writes.runs.clientLeft(client);
    }));
    current = writes;
    return writes;
  }

  /** Must run before the application's code, which could otherwise read or delete a half-published output. */
  public void finishInterruptedPublishes() {
    recover(runs.ofContext(), spark.hadoopConfiguration());
  }

  static void recover(Run run, Configuration conf) {
    try {
      run.ledger().recover(conf);
    } catch (IOException e) {
      LOG.warn("Gavel could not finish an interrupted publish. It will try again before the first write, with that write's "
          + "options: {}", e.toString());
    }
  }

  static Writes current() {
    Writes writes = current;
    if (writes == null) {
      throw new IllegalStateException("Gavel holds no job: GavelPlugin is not in spark.plugins, or Spark has stopped");
    }
    return writes;
  }

  static boolean installed() {
    return current != null;
  }

  /** Only some file systems rename atomically. A root or a mount point is not covered, since staging would be outside it. */
  boolean covers(Path output, Configuration conf) throws IOException {
    String schemes = spark.conf().get("spark.gavel.schemes", null);
    String scheme = output.toUri().getScheme();
    // S3A is recognized by its class, since s3:// is S3A on some platforms and not on others.
    boolean chosen = schemes != null ? List.of(schemes.split("\\s*,\\s*")).contains(scheme)
        : scheme.equals("file") || scheme.equals("hdfs") || Bucket.serves(output.getFileSystem(conf));
    return chosen && !output.isRoot() && !(scheme.equals("file") && LocalStore.onAnotherDevice(output.toUri().getPath()));
  }

  SparkContext spark() {
    return spark;
  }

  ReadLog readLog() {
    return readLog;
  }

  Runs runs() {
    return runs;
  }

  @Override
  public void close() {
    current = null;
    Draws.forget();
    runs.close();
  }
}
