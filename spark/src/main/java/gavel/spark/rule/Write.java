package gavel.spark.rule;

import java.util.List;

/**
 * The write that the application has reached.
 *
 * @param session empty, except for a Connect or Thrift client that has named no job. Such a client's writes match only its own
 * @param place a digest of the output directory, which is all that the first format of records keeps of it
 * @param roots the paths that the query names, source by source
 * @param files those that it would read, after partitions are pruned
 * @param sharesDraws whether later writes are likely to need the same random choices, as after randomSplit or cache
 */
public record Write(String session, String place, Target target, Query query, List<String> roots, List<DataFile> files,
    Reads reads, boolean sharesDraws) {
  /** A digest that is the same for a write and its repetition, even if input files have arrived. */
  public String likeness() {
    return Digest.of(query.statement() + " " + Digest.ofSet(roots.stream()));
  }
}
