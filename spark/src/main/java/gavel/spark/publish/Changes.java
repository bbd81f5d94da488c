package gavel.spark.publish;

import gavel.spark.rule.Paths;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.commons.collections4.ListUtils;

/**
 * All that a driver of any job needs to carry out a publish.
 *
 * @param markerEtag on S3, the ETag of the old _SUCCESS, or null
 * @param witness a file that stays in the output until all the new files are placed.
 *     If it goes sooner, someone has deleted the output
 */
record Changes(List<StagedFile> files, List<Removal> removals, String markerEtag, String witness) {
  /** The tombstone is null on a file system, and for a name that is never used again. */
  record Removal(String name, StagedFile tombstone) {
    Removal {
      StagedFile.requireInside(name);
    }
  }

  Changes {
    files = ListUtils.emptyIfNull(files);
    removals = ListUtils.emptyIfNull(removals);
    if (witness != null) {
      StagedFile.requireInside(witness);
    }
  }

  /** The directories that the removals may leave empty, in groups of one depth, deepest first. */
  Collection<List<String>> vacatedDirectories() {
    Set<String> vacated = ancestors(removals.stream().map(Removal::name).toList());
    vacated.removeAll(ancestors(files.stream().map(StagedFile::name).toList()));
    return vacated.stream().collect(Collectors.groupingBy(directory -> -directory.split("/").length, TreeMap::new,
        Collectors.toList())).values();
  }

  /** The directories above the files, without the output's own. */
  static Set<String> ancestors(Collection<String> files) {
    Set<String> directories = new TreeSet<>();
    for (String file : files) {
      for (String directory = Paths.parent(file); !directory.isEmpty(); directory = Paths.parent(directory)) {
        directories.add(directory);
      }
    }
    return directories;
  }
}
