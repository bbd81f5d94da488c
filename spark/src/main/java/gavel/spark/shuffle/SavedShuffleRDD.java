package gavel.spark.shuffle;

import gavel.spark.plan.Scala;
import org.apache.spark.Partition;
import org.apache.spark.sql.execution.ShufflePartitionSpec;
import org.apache.spark.sql.execution.ShuffledRowRDD;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;

/**
 * Reads a shuffle as Spark does, but has no task wait for the made-up host at which saved outputs are listed. In a local
 * application it would wait for ever.
 */
public final class SavedShuffleRDD extends ShuffledRowRDD {
  public SavedShuffleRDD(ShuffleExchangeExec exchange, ShufflePartitionSpec[] partitions) {
    super(exchange.shuffleDependency(), exchange.readMetrics(), partitions);
  }

  @Override
  public scala.collection.immutable.List<String> getPreferredLocations(Partition partition) {
    return Scala.seq(Scala.list(super.getPreferredLocations(partition)).stream()
        .filter(host -> !host.equals(ShuffleFiles.LOCATION.host())).toList());
  }
}
