package gavel.spark.shuffle;

import gavel.spark.plan.Fields;
import org.apache.spark.Partitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkEnv;
import org.apache.spark.rdd.RDD;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.scheduler.MapStatus$;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.apache.spark.shuffle.ShuffleWriteProcessor;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeRowChecksum$;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;
import scala.Product2;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/** The calls about shuffles that differ between Spark lines. */
final class SparkLine {
  private SparkLine() {}

  static MapStatus status(BlockManagerId location, long[] lengths, long mapId, long checksum) {
    return MapStatus$.MODULE$.apply(location, lengths, mapId, checksum);
  }

  static long checksum(MapStatus status) {
    return status.checksumValue();
  }

  static void replaceResolver(SparkEnv env, IndexShuffleBlockResolver resolver) {
    Fields.set(SortShuffleManager.class, env.shuffleManager(), "shuffleBlockResolver", resolver);
    // The block manager copies the resolver at its first use, under this lock.
    synchronized (env.blockManager()) {
      Fields.set(BlockManager.class, env.blockManager(), "shuffleBlockResolver", resolver);
    }
  }

  /** With the checksums by which Spark notices that a retried map task gave other rows. */
  static ShuffleDependency<Object, InternalRow, InternalRow> dependency(RDD<Product2<Object, InternalRow>> rows,
      Partitioner partitioner, Serializer serializer, ShuffleWriteProcessor writer, SQLConf conf) {
    boolean retries = conf.shuffleChecksumMismatchFullRetryEnabled();
    int checksums = retries || conf.shuffleOrderIndependentChecksumEnabled() ? partitioner.numPartitions() : 0;
    ClassTag<InternalRow> row = ClassTag$.MODULE$.apply(InternalRow.class);
    return new ShuffleDependency<>(rows, partitioner, serializer, Option.empty(), Option.empty(), false, writer,
        UnsafeRowChecksum$.MODULE$.createUnsafeRowChecksums(checksums), retries,
        conf.shuffleChecksumMismatchQueryLevelRollbackEnabled(), ClassTag$.MODULE$.Int(), row, row);
  }
}
