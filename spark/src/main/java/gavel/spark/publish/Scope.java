package gavel.spark.publish;

import gavel.spark.rule.Paths;
import java.util.Collection;
import java.util.List;
import org.apache.commons.collections4.ListUtils;

/** The directories of an output that a publish changes, where "" is all of it. Every write but an append is exclusive. */
public record Scope(List<String> directories, boolean exclusive) {
  /** Scopes stay in the log for good. */
  private static final int MAX_DIRECTORIES = 256;

  public Scope {
    directories = ListUtils.emptyIfNull(directories);
  }

  public static Scope of(Collection<String> directories, boolean exclusive) {
    return new Scope(directories.size() > MAX_DIRECTORIES ? List.of("") : List.copyOf(directories), exclusive);
  }

  boolean conflictsWith(Scope other) {
    return (exclusive || other.exclusive)
        && directories.stream().anyMatch(one -> other.directories.stream().anyMatch(two -> Paths.overlap(one, two)));
  }
}
