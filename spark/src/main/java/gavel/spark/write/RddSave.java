package gavel.spark.write;

import gavel.spark.publish.Destination;
import gavel.spark.publish.Layout;
import gavel.spark.publish.Manifest;
import gavel.spark.publish.Owner;
import gavel.spark.publish.Plan;
import gavel.spark.publish.Publisher;
import gavel.spark.publish.Scope;
import gavel.spark.publish.Turns;
import gavel.spark.publish.Winners;
import gavel.spark.rule.Finished;
import gavel.spark.s3.Bucket;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.SparkContext;

/** The driver's side of an RDD save. It is published like any other write, but always computed from scratch. */
final class RddSave {
  /** Hadoop may make a new committer at any time, but Spark runs a save from start to end in one thread. */
  private static final ThreadLocal<RddSave> CURRENT = new ThreadLocal<>();

  private final Run run;
  private final Entry entry;
  private final Destination destination;
  /** The log's position when the output was found empty. */
  private final long logPosition;

  private RddSave(Run run, Entry entry, Destination destination, long logPosition) {
    this.run = run;
    this.entry = entry;
    this.destination = destination;
    this.logPosition = logPosition;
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
    // Spark SQL's uncovered writes come here too, and have already warned. They are known by the SQL settings in the job's.
    if (path == null || conf.get(JobProtocol.KEY) != null) {
      return false;
    }
    Writes writes = Writes.current();
    Path output = path.getFileSystem(conf).makeQualified(path);
    Run run = writes.runs().ofContext();
    run.ledger().recover(conf);
    // A save's file names are not unique, so S3 and outputs that have files are not covered. An old file could pass for a new
    // one, and on S3 a sweep could not find the uploads.
    Destination destination = writes.covers(output, conf) && !Bucket.serves(output.getFileSystem(conf))
        ? Destination.of(output, conf) : null;
    long logPosition = destination == null ? 0 : new Turns(destination).finishLast();
    if (destination == null || !destination.store().list(output.toUri().getPath()).isEmpty()) {
      run.confirmLease();
      Uncovered.warn(output);
      return false;
    }
    run.lease().journal().writeBegan(output.toString());
    // Under a name of its own, so that no DataFrame write is taken for this one.
    Entry entry = run.ledger().reserveUnfinished(output.suffix("/_rdd"), "rdd", true);
    // Only tasks are told how many partitions there are. The stage has none until the first task starts it again.
    entry.start(run.newCommitContext(entry.stage).stageAttempt(), 0, "", true);
    Owner.recordStaging(entry.stage, destination);
    RddTask task = new RddTask(run.newCommitContext(entry.stage), entry.fingerprint(""), output, entry.stage.tag());
    writes.spark().setLocalProperty(RddTask.PROPERTY, task.encode());
    CURRENT.set(new RddSave(run, entry, destination, logPosition));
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
    List<Winner<Manifest>> winners = Winners.intact(entry.stage, destination);
    if (winners.size() < entry.stage.describe().path("partitions").asInt()) {
      throw new IOException("Some of the staged files of " + destination.path() + " are gone");
    }
    long files = winners.stream().flatMap(winner -> winner.manifest().files().stream())
        .filter(file -> Layout.isData(file.name())).count();
    Plan plan = new Receipt(files, Map.of(), Finished.NONE, null, null)
        .plan(destination.path(), logPosition, Scope.of(List.of(""), true), List.of(), conf);
    new Publisher(entry.stage, destination).checkWay(plan);
    run.ledger().publish(entry, plan, destination, true);
  }

  private void end() {
    CURRENT.remove();
    Writes.current().spark().setLocalProperty(RddTask.PROPERTY, null);
  }
}
