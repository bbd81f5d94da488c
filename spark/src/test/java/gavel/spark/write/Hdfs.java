package gavel.spark.write;

import gavel.spark.harness.Scratch;
import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Hadoop's minicluster, which listens on loopback. */
public final class Hdfs implements AutoCloseable {
  private final MiniDFSCluster cluster;

  public Hdfs() throws IOException {
    cluster = new MiniDFSCluster.Builder(new Configuration(), Scratch.directory("hdfs").toFile()).build();
    cluster.waitActive();
  }

  public String root() {
    return "hdfs://127.0.0.1:" + cluster.getNameNodePort() + "/data";
  }

  @Override
  public void close() {
    cluster.shutdown();
  }
}
