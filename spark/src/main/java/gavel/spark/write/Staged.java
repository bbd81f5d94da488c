package gavel.spark.write;

import gavel.spark.rule.DataFile;
import gavel.spark.rule.Rows;
import gavel.spark.stage.Stage.Winner;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** The sum of the winners' manifests: the data files, their size and their rows. */
record Staged(List<String> files, long bytes, Rows rows) {
  static Staged of(List<Winner<Manifest>> winners, Layout layout, boolean allColumns) {
    List<String> files = new ArrayList<>();
    long bytes = 0;
    long count = 0;
    long checksum = 0;
    boolean counted = true;
    for (Winner<Manifest> winner : winners) {
      for (Map.Entry<String, Long> file : winner.manifest().files().entrySet()) {
        if (Layout.isData(file.getKey()) && DataFile.tagOf(file.getKey()).equals(layout.tag())) {
          files.add(file.getKey());
          bytes += file.getValue();
        }
      }
      Rows rows = winner.manifest().rows();
      counted &= rows != null;
      if (rows != null) {
        count += rows.count();
        checksum += rows.checksum();
      }
    }
    return new Staged(files, bytes, new Rows(count, counted ? checksum : null, allColumns));
  }
}
