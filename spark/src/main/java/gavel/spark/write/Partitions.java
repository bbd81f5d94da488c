package gavel.spark.write;

import gavel.spark.plan.Scala;
import gavel.spark.publish.Layout;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.function.Predicate;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.catalog.CatalogTable;
import org.apache.spark.sql.catalyst.catalog.CatalogTablePartition;
import org.apache.spark.sql.catalyst.catalog.ExternalCatalogUtils;
import org.apache.spark.sql.execution.command.AlterTableAddPartitionCommand;
import org.apache.spark.sql.execution.command.AlterTableDropPartitionCommand;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.PartitioningUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;
import scala.Tuple2;
import scala.collection.immutable.Map;

/**
 * The catalog's list of a table's partitions, if it keeps one. A catalog cannot fence a deposed driver, so these changes depend
 * on what is on disk now, not on what the write did, and never delete a file.
 */
final class Partitions {
  private static final Logger LOG = LoggerFactory.getLogger(Partitions.class);

  private final SparkSession session;
  private final InsertIntoHadoopFsRelationCommand insert;
  private final Path output;
  private final Store store;
  /** Null unless the catalog tracks partitions. */
  private final CatalogTable table;

  Partitions(SparkSession session, InsertIntoHadoopFsRelationCommand insert, Path output, Store store) {
    this.session = session;
    this.insert = insert;
    this.output = output;
    this.store = store;
    CatalogTable named = insert.catalogTable().isDefined() ? insert.catalogTable().get() : null;
    boolean tracked = named != null && session.sessionState().conf().manageFilesourcePartitions()
        && named.tracksPartitionsInCatalog() && !named.partitionColumnNames().isEmpty();
    this.table = tracked ? named : null;
  }

  boolean tracked() {
    return table != null;
  }

  boolean any() {
    return !matching().isEmpty();
  }

  /** Whether the write could touch a partition that has a location of its own. */
  boolean anyElsewhere() {
    return matching().stream().anyMatch(partition ->
        !new Path(partition.location()).makeQualified(output.toUri(), output).equals(directory(partition.spec())));
  }

  /** Adds the partitions with these directories, relative to the table's. */
  void add(Collection<String> directories) {
    if (table != null) {
      addSpecs(directories.stream().map(PartitioningUtils::parsePathFragment).toList());
    }
  }

  /** Drops the empty partitions whose directories, relative to the table's, pass the filter. */
  void dropEmpty(Predicate<String> among) throws IOException {
    List<Map<String, String>> empty = new ArrayList<>();
    for (CatalogTablePartition partition : matching()) {
      if (among.test(directory(partition.spec()).toString().substring(output.toString().length() + 1))
          && !hasData(partition.spec())) {
        empty.add(partition.spec());
      }
    }
    if (empty.isEmpty()) {
      return;
    }
    LOG.debug("Dropping partitions of {}", output);
    new AlterTableDropPartitionCommand(table.identifier(), Scala.seq(empty), true, false, true).run(session);
    // If this driver was paused just before the drop, its successor may have filled some of the partitions again.
    List<Map<String, String>> filled = new ArrayList<>();
    for (Map<String, String> spec : empty) {
      if (hasData(spec)) {
        filled.add(spec);
      } else {
        store.deleteIfEmpty(directory(spec).toUri().getPath());
      }
    }
    addSpecs(filled);
  }

  private void addSpecs(List<Map<String, String>> specs) {
    if (!specs.isEmpty()) {
      List<Tuple2<Map<String, String>, Option<String>>> located =
          specs.stream().map(spec -> new Tuple2<>(spec, Option.<String>empty())).toList();
      new AlterTableAddPartitionCommand(table.identifier(), Scala.seq(located), true).run(session);
    }
  }

  private boolean hasData(Map<String, String> spec) throws IOException {
    return store.list(directory(spec).toUri().getPath()).keySet().stream().anyMatch(Layout::isData);
  }

  private Path directory(Map<String, String> spec) {
    return ExternalCatalogUtils.generatePartitionPath(spec, table.partitionColumnNames(), output);
  }

  private List<CatalogTablePartition> matching() {
    return table == null ? List.of() : Scala.list(
        session.sessionState().catalog().listPartitions(table.identifier(), Option.apply(insert.staticPartitions())));
  }
}
