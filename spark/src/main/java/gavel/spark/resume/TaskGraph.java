package gavel.spark.resume;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import gavel.spark.rule.Digest;
import gavel.spark.shuffle.SavedShuffle;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import org.apache.commons.lang3.SerializationUtils;
import org.apache.spark.Dependency;
import org.apache.spark.NarrowDependency;
import org.apache.spark.OneToOneDependency;
import org.apache.spark.Partition;
import org.apache.spark.RangeDependency;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.rdd.ParallelCollectionPartition;
import org.apache.spark.rdd.RDD;
import org.apache.spark.rdd.ZippedWithIndexRDDPartition;

/**
 * Which input each task reads, where a plan does not say. For example, {@code coalesce} groups partitions by where they
 * happen to be, and an outer join without keys deals its unmatched rows out from the driver.
 */
final class TaskGraph {
  private TaskGraph() {}

  static Fingerprint of(RDD<?> last) {
    Digest digest = new Digest();
    Set<String> obstacles = new LinkedHashSet<>();
    try {
      for (RDD<?> rdd : Plans.walk(last, TaskGraph::parents)) {
        add(rdd, digest);
        if (rdd.isBarrier()) {
          obstacles.add("the tasks of a barrier stage must run together");
        }
      }
    } catch (RuntimeException | LinkageError e) {
      obstacles.add("its tasks' inputs could not be read: " + e);
    }
    return Fingerprint.of(digest, obstacles);
  }

  private static List<RDD<?>> parents(RDD<?> rdd) {
    return Scala.list(rdd.dependencies()).stream()
        .filter(dependency -> !(dependency instanceof ShuffleDependency<?, ?, ?> shuffle && SavedShuffle.isSaved(shuffle)))
        .<RDD<?>>map(Dependency::rdd).toList();
  }

  private static void add(RDD<?> rdd, Digest digest) {
    digest.add("rdd " + rdd.getNumPartitions());
    for (Partition partition : rdd.partitions()) {
      if (partition instanceof ParallelCollectionPartition<?> fromDriver) {
        digest.add(SerializationUtils.serialize(new ArrayList<>(Scala.list(fromDriver.values()))));
      } else if (partition instanceof ZippedWithIndexRDDPartition numbered) {
        digest.add("from " + numbered.startIndex()); // As for the default index of pandas on Spark.
      }
    }
    for (Dependency<?> dependency : Scala.list(rdd.dependencies())) {
      if (dependency instanceof RangeDependency<?> range) {
        digest.add("union of " + range.rdd().getNumPartitions());
      } else if (dependency instanceof NarrowDependency<?> narrow && !(narrow instanceof OneToOneDependency)) {
        for (int partition = 0; partition < rdd.getNumPartitions(); partition++) {
          // Sorted, since the order in which one task reads its inputs affects no other task.
          digest.add(Scala.list(narrow.getParents(partition)).stream().map(Integer.class::cast).sorted().toList().toString());
        }
      }
    }
  }
}
