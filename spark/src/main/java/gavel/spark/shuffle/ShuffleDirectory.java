package gavel.spark.shuffle;

import gavel.spark.publish.Owner;
import gavel.spark.rule.Digest;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Parts;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkEnv;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.util.SerializableConfiguration;
import scala.reflect.ClassTag$;

/** One write's directory under {@code spark.gavel.shuffleDir}, as one execution of its plan uses it. */
public final class ShuffleDirectory implements AutoCloseable {
  public static final String KEY = "spark.gavel.shuffleDir";
  /** The address of an output that is read from its saved file. */
  public static final BlockManagerId LOCATION = ShuffleFiles.LOCATION;
  private static final String PREFIX = ".gavel-shuffles-";
  /** Spark's ids of the saved shuffles that running writes have. */
  private static final Set<Integer> IN_USE = ConcurrentHashMap.newKeySet();

  private final MapOutputTrackerMaster tracker = (MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker();
  private final Parts parts;
  private final Path path;
  private final Configuration conf;
  private final Broadcast<SerializableConfiguration> hadoop;
  private final Set<String> unusable;
  private final Set<Integer> shuffleIds = new HashSet<>();
  private int tasks;
  private int keptTasks;
  private boolean closed;

  /** Takes the {@link #root}, and files that must not be adopted. */
  public ShuffleDirectory(SparkContext spark, Parts parts, Path root, Configuration conf, Set<String> unusable) {
    this.parts = parts;
    this.path = new Path(root, PREFIX + parts.tag());
    this.conf = conf;
    this.hadoop = "file".equals(root.toUri().getScheme()) ? null
        : spark.broadcast(new SerializableConfiguration(conf), ClassTag$.MODULE$.apply(SerializableConfiguration.class));
    this.unusable = unusable;
  }

  /** The setting's value, as a directory that exists. Null if it is not set. */
  public static Path root(SparkSession session, Path output) throws IOException {
    String setting = session.sessionState().conf().getConfString(KEY, "").strip();
    if (setting.isEmpty()) {
      return null;
    }
    Path path = new Path(setting);
    if (!path.isAbsolute()) {
      throw new IllegalArgumentException(KEY + " must be an absolute path or a URL, not \"" + setting + "\"");
    }
    Configuration hadoop = session.sessionState().newHadoopConf();
    path = path.getFileSystem(hadoop).makeQualified(path);
    if ((path + "/").startsWith(output + "/")) {
      throw new IllegalArgumentException(KEY + " must be outside the output " + output);
    }
    try {
      Store.of(path, hadoop).makeDirectories(path.toUri().getPath());
    } catch (IOException e) {
      throw new IOException(KEY + " cannot be used: " + e, e);
    }
    return path;
  }

  /** Why this application's shuffles cannot be saved, or null if they can. */
  public static String obstacle(SparkConf conf) {
    if (conf.getBoolean("spark.shuffle.useOldFetchProtocol", false)) {
      return "spark.shuffle.useOldFetchProtocol is on";
    }
    return conf.get("spark.shuffle.sort.io.plugin.class", "LocalDiskShuffleDataIO").endsWith("LocalDiskShuffleDataIO") ? null
        : "spark.shuffle.sort.io.plugin.class is set";
  }

  /** Whether every output that Spark knows of in that shuffle can be read at {@link #LOCATION} too. */
  public static boolean isSaved(int shuffleId) {
    return IN_USE.contains(shuffleId);
  }

  /** Must be called before Spark's scheduler sees the shuffle. Outputs that were saved under the same key are kept. */
  public synchronized SavedShuffle save(String key, ShuffleDependency<?, ?, ?> shuffle, SparkPlan exchange,
      boolean retriesMaySkip) throws IOException {
    // Spark 4 prepares a stage in a thread of its own, which can outlive a query that has no more use for it.
    if (closed) {
      throw new IOException("The write has ended");
    }
    String name = "shuffle-" + Digest.of(path + " " + key);
    // The stage's fingerprint is the directory, so that a later driver knows what to delete, whatever its own shuffleDir.
    CommitContext commitContext = parts.open(name, shuffle.rdd().getNumPartitions(), path.toString());
    if (shuffleIds.isEmpty()) {
      Owner.recordShuffles(parts.write(), Store.of(path, conf), path.toUri().getPath());
    }
    SavedShuffle saved = new SavedShuffle(parts.stage(name), commitContext, shuffle);
    keptTasks += saved.adopt(new Path(path, name), hadoop, unusable, exchange, retriesMaySkip);
    tasks += shuffle.rdd().getNumPartitions();
    shuffleIds.add(shuffle.shuffleId());
    IN_USE.add(shuffle.shuffleId());
    return saved;
  }

  public synchronized int tasks() {
    return tasks;
  }

  public synchronized int keptTasks() {
    return keptTasks;
  }

  /** Deletes every directory in which a driver has saved that write's shuffles. */
  public static void delete(Parts parts, Configuration conf) throws IOException {
    for (String fingerprint : parts.fingerprints()) {
      if (fingerprint.endsWith("/" + PREFIX + parts.tag())) {
        Path directory = new Path(fingerprint);
        Store.of(directory, conf).deleteTree(directory.toUri().getPath());
      }
    }
  }

  /** The files stay, for a retry or the next driver. */
  @Override
  public synchronized void close() {
    closed = true;
    IN_USE.removeAll(shuffleIds);
    // To clean up a shuffle, Spark calls the shuffle service at each output's address, and ours names no real host.
    for (int shuffleId : shuffleIds) {
      tracker.shuffleStatuses().get(shuffleId).foreach(outputs -> {
        outputs.removeOutputsOnHost(LOCATION.host());
        return null;
      });
    }
  }
}
