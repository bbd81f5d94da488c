package gavel.spark.publish;

import gavel.spark.rule.Paths;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import org.apache.commons.collections4.ListUtils;

/** The directories of an output that a publish changes, where "" is all of it. Every write but an append is exclusive. */
public record Scope(List<String> directories, boolean exclusive) {
  /** A larger scope is widened to the whole output, since scopes stay in the log for good. */
  private static final int MAX_DIRECTORIES = 1024;

  public Scope {
    directories = ListUtils.emptyIfNull(directories);
  }

  public static Scope of(Collection<String> directories, boolean exclusive) {
    return new Scope(directories.size() > MAX_DIRECTORIES ? List.of("") : List.copyOf(directories), exclusive);
  }

  boolean conflictsWith(Scope other) {
    return (exclusive || other.exclusive) && (holdsAnyOf(other) || other.holdsAnyOf(this));
  }

  boolean replacesAllOf(Scope other) {
    Set<String> own = Set.copyOf(directories);
    return exclusive && other.directories.stream().allMatch(directory -> Paths.closest(own, directory) != null);
  }

  private boolean holdsAnyOf(Scope other) {
    Set<String> own = Set.copyOf(directories);
    return other.directories.stream().anyMatch(directory -> Paths.closest(own, directory) != null);
  }
}
