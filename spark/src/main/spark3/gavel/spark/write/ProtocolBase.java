package gavel.spark.write;

import gavel.spark.plan.Scala;
import java.io.Serializable;
import java.util.List;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.spark.internal.io.FileCommitProtocol;
import scala.collection.Seq;

/** The method of a commit protocol whose signature differs between Spark lines, since Scala's Seq does. */
abstract class ProtocolBase extends FileCommitProtocol implements Serializable {
  abstract void commit(JobContext job, List<TaskCommitMessage> messages);

  @Override
  public void commitJob(JobContext job, Seq<TaskCommitMessage> messages) {
    commit(job, Scala.list(messages));
  }
}
