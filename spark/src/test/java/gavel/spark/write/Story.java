package gavel.spark.write;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;

/** One application with every kind of write, to be run with Gavel and without. */
final class Story {
  private Story() {}

  static String few(int from, String where) {
    return "SELECT id, CAST(id % 3 AS INT) AS p FROM range(" + from + ", " + (from + 12) + ", 1, 2) WHERE " + where;
  }

  static String few(int from) {
    return few(from, "true");
  }

  static Write statement(String path, String sql) {
    return Write.of("", path, sql).as("sql");
  }

  /** What a user could see after each of many writes: errors, rows, partitions, and the files but for their ids. */
  static List<Object> tell(Driver driver, String base, Callable<List<String>> names, boolean withRdds) throws Exception {
    List<Object> seen = new ArrayList<>();
    String out = base + "/out";
    String parts = base + "/parts";
    for (Write write : List.of(
        Write.of("errorifexists", out, few(0)).as("parquet"),
        Write.of("errorifexists", out, few(20)).as("parquet"),
        Write.of("ignore", out, few(40)).as("parquet"),
        Write.of("append", out, few(60)).as("parquet"),
        Write.of("append", out, few(60)).as("parquet"),
        Write.of("overwrite", out, few(80)).as("orc"),
        Write.of("overwrite", out, few(0, "false")).as("parquet"),
        Write.of("ignore", base + "/a b%20c", few(0)).as("csv").option("maxRecordsPerFile", "4"),
        Write.of("append", parts, few(0)).partitioned(),
        Write.of("overwrite", parts, few(20, "id % 3 = 1")).dynamic(),
        Write.of("overwrite", parts, "SELECT 1 AS id, 'a/b:c %' AS p UNION ALL SELECT 2, NULL").partitioned())) {
      seen.add(String.valueOf(driver.write(write).reply().error()).replaceFirst("(?s)].*", ""));
      seen.add(driver.sql(write.output()));
      seen.add(names.call());
    }
    driver.write(Write.of("overwrite", parts, few(0, "false")).partitioned()).succeeds();
    seen.add(names.call());
    if (withRdds) {
      for (Write write : List.of(
          Write.of("append", base + "/rdd", few(0)).as("rdd"),
          Write.of("append", base + "/rdd2", few(0)).as("rdd-new-api"),
          Write.of("append", base + "/rdd3", few(0, "false")).as("rdd"))) {
        driver.write(write).succeeds();
        seen.add(names.call());
      }
      seen.add(driver.sql("SELECT * FROM text.`" + base + "/rdd*`"));
    }
    for (Write write : List.of(
        Write.of("errorifexists", "t", few(0)).partitioned(),
        Write.of("append", "t", few(20)).partitioned(),
        Write.of("overwrite", "t", few(40)).partitioned(),
        Write.of("overwrite", "t", "SELECT /*+ REPARTITION(2, id) */ * FROM (" + few(60) + ")").partitioned(),
        statement("t", "INSERT OVERWRITE t PARTITION (p = 1) SELECT 7"),
        statement("t", "INSERT OVERWRITE t PARTITION (p = 1) IF NOT EXISTS SELECT 8"),
        statement("t", "INSERT INTO t PARTITION (p = 9) SELECT 9 WHERE false"),
        statement("t", "INSERT OVERWRITE t " + few(80, "id % 3 = 2")))) {
      driver.write(write).succeeds();
      seen.add(driver.sql("SELECT * FROM t"));
      seen.add(driver.sql("SHOW PARTITIONS t"));
    }
    driver.sql("CREATE TABLE b USING parquet CLUSTERED BY (id) INTO 2 BUCKETS AS " + few(0));
    seen.add(driver.sql("SELECT * FROM b WHERE id = 5"));
    seen.add(names.call());
    return seen;
  }

  static String withoutIds(String name) {
    return name.replaceFirst("(part-\\d+)-.*?([-_]\\d{5})?[-.]c(\\d{3})(?=\\.)", "$1$2c$3");
  }
}
