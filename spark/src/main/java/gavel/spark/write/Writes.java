package gavel.spark.write;

import gavel.spark.client.Lease;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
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
  /** Spark makes the extension by name, so it finds its way here through this. A JVM has one SparkContext at most. */
  private static volatile Writes current;

  private final SparkContext spark;
  private final Lease lease;
  private final Ledger ledger;
  private final Set<Path> repeated = ConcurrentHashMap.newKeySet();
  private final AtomicInteger stageAttempts = new AtomicInteger();

  private Writes(SparkContext spark, Lease lease) throws IOException {
    this.spark = spark;
    this.lease = lease;
    this.ledger = new Ledger(lease);
  }

  /** Must run before any SparkSession exists. */
  public static Writes install(SparkContext spark, Lease lease) throws IOException {
    Writes writes = new Writes(spark, lease);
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
    current = writes;
    return writes;
  }

  /** Must run before the application's code, which could otherwise read or delete a half-published output. */
  public void finishInterruptedPublishes() {
    try {
      ledger.recover(spark.hadoopConfiguration());
    } catch (IOException e) {
      LOG.warn("Gavel will try that again before the first write, with its options: {}", e.toString());
    }
  }

  static Writes current() {
    Writes writes = current;
    if (writes == null) {
      throw new IllegalStateException("Gavel holds no job: GavelPlugin is not in spark.plugins, or Spark has stopped");
    }
    return writes;
  }

  /** Only some file systems rename atomically, and no rename reaches a root or a mount point from beside it. */
  boolean covers(Path output) {
    List<String> schemes = List.of(spark.conf().get("spark.gavel.schemes", "file,hdfs").split("\\s*,\\s*"));
    String scheme = output.toUri().getScheme();
    return !output.isRoot() && schemes.contains(scheme)
        && !(scheme.equals("file") && LocalStore.onAnotherDevice(output.toUri().getPath()));
  }

  /** Stops a deposed driver before a step that Gavel cannot fence. One that is paused just after this gets through. */
  void confirmLease() {
    if (!lease.finished()) {
      lease.client().call("RenewJob", lease.request());
    }
  }

  /** The outputs of the finished writes that this driver has made again. */
  Set<Path> repeated() {
    return repeated;
  }

  SparkContext spark() {
    return spark;
  }

  Ledger ledger() {
    return ledger;
  }

  Lease lease() {
    return lease;
  }

  /** A ballot later than any before, as a reset needs. */
  Ballot ballot(Stage stage) {
    return new Ballot(lease.client(), lease.job(), stage.name(), lease.epoch(), stageAttempts.getAndIncrement());
  }

  @Override
  public void close() {
    current = null;
  }
}
