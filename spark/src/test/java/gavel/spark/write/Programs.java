package gavel.spark.write;

import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.count;
import static org.apache.spark.sql.functions.expr;

import java.util.List;
import java.util.function.Consumer;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.MapFunction;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.Observation;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.util.LongAccumulator;

/** Applications that SQL cannot express. A write's query names one, and each has the ids below 800. */
final class Programs {
  static final String FORMAT = "program";

  private Programs() {}

  /** Gives what the application saw beside its output. */
  static List<String> run(SparkSession spark, Write write) throws Exception {
    Dataset<Row> ids = spark.range(0, 800, 1, 4).toDF();
    Consumer<Dataset<Row>> append = rows -> rows.write().mode("append").json(write.path());
    switch (write.query()) {
      case "unitedSplit" -> {
        Dataset<Row>[] halves = ids.randomSplit(new double[] {1, 1});
        append.accept(halves[0].union(halves[1]));
      }
      case "splitWrittenInTurn" -> List.of(ids.randomSplit(new double[] {1, 1})).forEach(append);
      case "unseededSample" -> append.accept(ids.sample(0.5).repartition(4));
      case "sampleBesideAnRdd" -> append.accept(ids.sample(0.5).repartition(4)
          .union(spark.createDataFrame(ids.javaRDD(), ids.schema())));
      case "keysCollectedFirst" -> {
        Dataset<Row> keyed = ids.withColumn("v", expr("uuid()"));
        List<String> keys = keyed.select("v").collectAsList().stream().map(Row::toString).sorted().toList();
        append.accept(keyed);
        return keys;
      }
      case "observed" -> {
        Observation observation = new Observation();
        append.accept(ids.withColumn("v", expr("current_timestamp()")).observe(observation, count("*"))
            .repartition(4, col("id")));
        return List.of(observation.getAsJava().values().toString());
      }
      case "counted" -> {
        LongAccumulator calls = spark.sparkContext().longAccumulator();
        Column attempt = functions.udf((UDF1<Long, Integer>) id -> {
          calls.add(1);
          return TaskContext.get().attemptNumber();
        }, DataTypes.IntegerType).asNondeterministic().apply(col("id"));
        append.accept(ids.where(Gate.filter("scan")).withColumn("attempt", attempt).repartition(4, col("id")));
        return List.of(calls.value().toString());
      }
      case "cached" -> {
        Dataset<Row> cached = ids.withColumn("v", expr(Interruptions.RANDOM)).repartition(4, col("v")).cache();
        append.accept(cached);
        // Its partitions are computed again from its shuffle, which the write must therefore have left alone.
        spark.sparkContext().getPersistentRDDs().values().foreach(rdd -> rdd.unpersist(true));
        ((MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker()).removeOutputsOnExecutor("driver");
        return List.of(String.valueOf(cached.count()));
      }
      case "typed" -> append.accept(ids.repartition(4).map((MapFunction<Row, Long>) row -> row.getLong(0), Encoders.LONG())
          .groupByKey((MapFunction<Long, Long>) id -> id, Encoders.LONG()).count().toDF("id", "v"));
      default -> throw new IllegalArgumentException(write.query());
    }
    return List.of();
  }
}
