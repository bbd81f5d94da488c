package gavel.spark.write;

import gavel.spark.rule.Finished;
import gavel.spark.stage.Stage;
import gavel.spark.stage.Stage.Winner;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.SparkContext;

/** The driver's side of an RDD save. It is published like any other write, but always computed from scratch. */
final class RddSave {
  /** Hadoop makes committers anew as it likes, but Spark runs a save from start to end in one thread. */
  private static final ThreadLocal<RddSave> CURRENT = new ThreadLocal<>();

  private final Run run;
  private final Entry entry;
  private final Path output;
  private final Store store;

  private RddSave(Run run, Entry entry, Path output, Store store) {
    this.run = run;
    this.entry = entry;
    this.output = output;
    this.store = store;
  }

  /** Makes Hadoop choose Gavel's committers, where the user has chosen none. */
  static void install(SparkContext spark) {
    Configuration hadoop = spark.hadoopConfiguration();
    hadoop.setIfUnset("mapred.output.committer.class", RddCommitters.Mapred.class.getName());
    if (hadoop.getTrimmed(RddCommitters.FACTORY_KEY, "").isEmpty()) {
      hadoop.set(RddCommitters.FACTORY_KEY, RddCommitters.Factory.class.getName());
    }
  }

  /** Gives false if the save is left to the stock committer. */
  static boolean begin(Path path, Configuration conf) throws IOException {
    // Spark SQL copies its settings into the job's. Its uncovered writes come here too, and have already said so.
    if (path == null || conf.get(JobProtocol.KEY) != null) {
      return false;
    }
    Writes writes = Writes.current();
    Path output = path.getFileSystem(conf).makeQualified(path);
    Store store = Store.of(output, conf);
    Run run = writes.runs().ofContext();
    run.ledger().recover(conf);
    // These files' names are not unique, so an old one could pass for a new one.
    if (!writes.covers(output) || !store.list(output.toUri().getPath()).isEmpty()) {
      run.confirmLease();
      Uncovered.warn(output);
      return false;
    }
    // Under a name of its own, so that no DataFrame write is taken for this one.
    Entry entry = run.ledger().claimUnfinished(output.suffix("/_rdd"), "rdd", true);
    // Only tasks are told how many partitions there are. Until the first starts the stage again, it has none.
    entry.start(run.ballot(entry.stage).stageAttempt(), 0, "", true);
    RddTask task = new RddTask(run.ballot(entry.stage), entry.fingerprint(""), output, entry.stage.tag());
    writes.spark().setLocalProperty(RddTask.PROPERTY, task.encode());
    CURRENT.set(new RddSave(run, entry, output, store));
    return true;
  }

  /** Gives false if {@link #begin} did. */
  static boolean commit(Configuration conf) throws IOException {
    RddSave save = CURRENT.get();
    if (save != null) {
      save.publish(conf);
      save.end();
    }
    return save != null;
  }

  /** Gives false if {@link #begin} did. The staged files stay, since the stage may be sealed. */
  static boolean abort() {
    RddSave save = CURRENT.get();
    if (save != null) {
      save.end();
      save.run.ledger().release(save.entry);
    }
    return save != null;
  }

  private void publish(Configuration conf) throws IOException {
    Layout layout = Layout.of(output, entry.stage.tag());
    long files = 0;
    for (Winner<Manifest> winner : entry.stage.winners(Stage.OPEN, Manifest.class)) {
      if (!winner.manifest().intact(store, layout.staging(winner.attempt()))) {
        throw new IOException("The staged files of partition " + winner.partition() + " of " + output + " are gone");
      }
      files += winner.manifest().files().keySet().stream().filter(Layout::isData).count();
    }
    Receipt receipt = new Receipt(files, Map.of(), Finished.NONE, null, null);
    run.ledger().publish(entry, Plan.stage(store, layout, output, conf, List.of(), receipt), store, layout);
  }

  private void end() {
    CURRENT.remove();
    Writes.current().spark().setLocalProperty(RddTask.PROPERTY, null);
  }
}
