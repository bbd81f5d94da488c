package gavel.spark.write;

import java.util.HashMap;
import java.util.Map;

/** A DataFrame write of an SQL query. */
record Write(String query, String path, String format, String mode, String partitionBy, Map<String, String> options) {
  /** An option that hides the query from Gavel, as PySpark's createDataFrame does. */
  static final String THROUGH_RDD = "throughRdd";

  /** 800 rows in 8 partitions, with a column to partition by. */
  static String rows(int from) {
    return "SELECT id, CAST(id % 3 AS INT) AS p FROM range(" + from + ", " + (from + 800) + ", 1, 8)";
  }

  static Write of(String mode, String path, String query) {
    return new Write(query, path, "json", mode, null, Map.of());
  }

  Write as(String other) {
    return new Write(query, path, other, mode, partitionBy, options);
  }

  Write partitioned() {
    return new Write(query, path, format, mode, "p", options);
  }

  Write dynamic() {
    return partitioned().option("partitionOverwriteMode", "dynamic");
  }

  Write option(String key, String value) {
    Map<String, String> more = new HashMap<>(options);
    more.put(key, value);
    return new Write(query, path, format, mode, partitionBy, more);
  }

  /** A query for what is in the output. */
  String output() {
    return "SELECT * FROM " + format + ".`" + path + "`";
  }
}
