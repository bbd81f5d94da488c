package gavel.spark.shuffle;

import gavel.spark.rule.Digest;
import gavel.spark.stage.Ballot;
import gavel.spark.stage.Stage;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.broadcast.Broadcast;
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
  private static final String STAGE = "/shuffle-";
  /** Spark's ids of the saved shuffles that running writes have. */
  private static final Set<Integer> IN_USE = ConcurrentHashMap.newKeySet();

  private final Stage write;
  private final Function<Stage, Ballot> ballots;
  private final Path path;
  private final Broadcast<SerializableConfiguration> hadoop;
  private final Set<String> unusable;
  private final Set<Integer> shuffleIds = new HashSet<>();
  private final AtomicInteger tasks = new AtomicInteger();
  private final AtomicInteger keptTasks = new AtomicInteger();
  private boolean closed;

  /** Takes the setting's value, and files that must not be adopted. */
  public ShuffleDirectory(SparkContext spark, Stage write, Function<Stage, Ballot> ballots, Path root, Configuration conf,
      Set<String> unusable) {
    this.write = write;
    this.ballots = ballots;
    this.path = new Path(root, PREFIX + write.tag());
    this.hadoop = "file".equals(root.toUri().getScheme()) ? null
        : spark.broadcast(new SerializableConfiguration(conf), ClassTag$.MODULE$.apply(SerializableConfiguration.class));
    this.unusable = unusable;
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

  /** Must be called before Spark's scheduler sees the shuffle. Outputs that were saved under the same key are adopted. */
  public SavedShuffle save(String key, ShuffleDependency<?, ?, ?> shuffle, SparkPlan exchange, boolean retriesMaySkip)
      throws IOException {
    String name = Digest.of(path + " " + key);
    Stage stage = new Stage(write.lease(), write.name() + STAGE + name);
    Ballot ballot = ballots.apply(stage);
    synchronized (this) {
      // Spark 4 prepares a stage in a thread of its own, which can outlive a query that has no more use for it.
      if (closed) {
        throw new IOException("The write has ended");
      }
      // The fingerprint tells a later driver what to delete, whatever its own setting is.
      stage.start(ballot.stageAttempt(), shuffle.rdd().getNumPartitions(), path.toString(), false);
      SavedShuffle saved = new SavedShuffle(stage, ballot, shuffle);
      keptTasks.addAndGet(saved.adopt(new Path(path, name), hadoop, unusable, exchange, retriesMaySkip));
      tasks.addAndGet(shuffle.rdd().getNumPartitions());
      shuffleIds.add(shuffle.shuffleId());
      IN_USE.add(shuffle.shuffleId());
      return saved;
    }
  }

  public int tasks() {
    return tasks.get();
  }

  public int keptTasks() {
    return keptTasks.get();
  }

  /** Deletes the directory that one of the write's stages names, if it names one. */
  public static void delete(Stage write, Stage part, Configuration conf) throws IOException {
    if (part.name().startsWith(write.name() + STAGE)) {
      Path directory = new Path(part.describe().path("fingerprint").asText());
      if (directory.getName().equals(PREFIX + write.tag())) {
        Store.of(directory, conf).deleteTree(directory.toUri().getPath());
      }
    }
  }

  /** The files stay, for a retry or the next driver. */
  @Override
  public synchronized void close() {
    closed = true;
    IN_USE.removeAll(shuffleIds);
  }
}
