package gavel.spark.write;

import java.util.Map;

/**
 * What Gavel keeps of a finished write.
 *
 * @param files how many data files it published
 * @param replaced how many data files it removed of the job's other writes, by their number
 * @param repeats the number of the finished write whose lost output this one restores, or {@link #NONE}
 */
record Receipt(long files, Map<Integer, Long> replaced, int repeats) {
  static final int NONE = -1;
}
