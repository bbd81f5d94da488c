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
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;
import scala.Product2;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/** The calls about shuffles that differ between Spark lines. This line has no checksums of a map task's rows. */
final class SparkLine {
  private SparkLine() {}

  static MapStatus status(BlockManagerId location, long[] lengths, long mapId, long checksum) {
    return MapStatus$.MODULE$.apply(location, lengths, mapId);
  }

  static long checksum(MapStatus status) {
    return 0;
  }

  static void replaceResolver(SparkEnv env, IndexShuffleBlockResolver resolver) {
    Fields.set(SortShuffleManager.class, env.shuffleManager(), "shuffleBlockResolver", resolver);
  }

  static ShuffleDependency<Object, InternalRow, InternalRow> dependency(RDD<Product2<Object, InternalRow>> rows,
      Partitioner partitioner, Serializer serializer, ShuffleWriteProcessor writer, SQLConf conf) {
    ClassTag<InternalRow> row = ClassTag$.MODULE$.apply(InternalRow.class);
    return new ShuffleDependency<>(rows, partitioner, serializer, Option.empty(), Option.empty(), false, writer,
        ClassTag$.MODULE$.Int(), row, row);
  }
}
