package gavel.spark.write;

import gavel.spark.publish.Layout;
import gavel.spark.publish.Manifest;
import gavel.spark.publish.StagedFile;
import gavel.spark.rule.DataFile;
import gavel.spark.rule.Rows;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/** The totals of the winners' manifests: the names of all files, and the data files with their total size and rows. */
record Staged(Set<String> names, List<String> files, long bytes, Rows rows) {
  static Staged of(List<Winner<Manifest>> winners, Layout layout, boolean allColumns) throws IOException {
    List<String> files = new ArrayList<>();
    Set<String> names = new HashSet<>();
    long bytes = 0;
    long count = 0;
    long checksum = 0;
    boolean counted = true;
    for (Winner<Manifest> winner : winners) {
      for (StagedFile file : winner.manifest().files()) {
        names.add(file.name());
        if (Layout.isData(file.name()) && DataFile.tagOf(file.name()).equals(layout.tag())) {
          files.add(file.name());
          bytes += file.size();
        }
      }
      Rows rows = TaskDetails.of(winner.manifest()).rows();
      counted &= rows != null;
      if (rows != null) {
        count += rows.count();
        checksum += rows.checksum();
      }
    }
    return new Staged(names, files, bytes, new Rows(count, counted ? checksum : null, allColumns));
  }
}
