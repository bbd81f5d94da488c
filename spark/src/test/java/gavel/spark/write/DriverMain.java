package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.harness.Await;
import gavel.spark.plan.Scala;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.lib.output.TextOutputFormat;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.function.VoidFunction2;
import org.apache.spark.sql.DataFrameWriter;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.catalyst.catalog.CatalogTable;
import org.apache.spark.sql.catalyst.catalog.CatalogTablePartition;
import org.apache.spark.sql.catalyst.catalog.ExternalCatalog;
import org.apache.spark.sql.execution.ui.SQLAppStatusStore;
import org.apache.spark.sql.execution.ui.SQLExecutionUIData;
import org.apache.spark.sql.execution.ui.SQLPlanMetric;
import org.apache.spark.sql.execution.ui.SparkPlanGraphNode;
import org.apache.spark.sql.expressions.UserDefinedFunction;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.streaming.Trigger;
import org.apache.spark.sql.types.DataTypes;
import scala.Option;
import scala.Tuple2;
import scala.collection.Seq;

/** An ordinary Spark application that does what {@link Driver} tells it, each request in a thread of its own. */
final class DriverMain {
  private static final String DATABASE = "default";
  private static volatile SparkSession spark;

  private DriverMain() {}

  public static void main(String[] args) throws Exception {
    Gate.watchDriverLog();
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      JsonNode request = Driver.JSON.readTree(line);
      new Thread(() -> answer(request)).start();
    }
    System.exit(1);
  }

  private static void answer(JsonNode request) {
    Driver.Reply reply;
    try {
      reply = new Driver.Reply(run(request.path("op").asText(), request.path("argument"), request.path("gate")), null);
    } catch (Exception | LinkageError | AssertionError e) {
      StringBuilder error = new StringBuilder();
      for (Throwable cause = e; cause != null; cause = cause.getCause()) {
        error.append(cause).append(" at ").append(List.of(cause.getStackTrace()).stream().limit(6).toList()).append('\n');
      }
      reply = new Driver.Reply(null, error.toString());
    }
    try {
      Path partial = Files.write(Path.of(request.path("reply").asText() + "~"), Driver.JSON.writeValueAsBytes(reply));
      Files.move(partial, Path.of(request.path("reply").asText()));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static List<String> run(String op, JsonNode argument, JsonNode gateJson) throws Exception {
    if (gateJson.isObject()) {
      spark.sparkContext().setLocalProperty(Gate.PROPERTY, gateJson.toString());
      Gate gate = Driver.JSON.treeToValue(gateJson, Gate.class);
      if (gate.step() != null) {
        Gate.ON_DRIVER.put(new org.apache.hadoop.fs.Path(argument.path("path").asText()).toUri().getPath(), gate);
      }
    }
    switch (op) {
      case "submit" -> submit(argument);
      case "write" -> {
        try {
          Write write = Driver.JSON.treeToValue(argument, Write.class);
          if (write.format().equals(Programs.FORMAT)) {
            return Programs.run(spark, write);
          }
          write(write);
        } finally {
          // A write that is skipped never comes to its gate, which must not stop the next.
          Gate.ON_DRIVER.values().remove(Driver.JSON.treeToValue(gateJson, Gate.class));
        }
      }
      case "udf" -> register(argument.path("plus").asLong(), argument.path("deterministic").asBoolean());
      case "rdd" -> throughRdd(spark.sql(argument.asText())).createOrReplaceTempView("rdd");
      case "metrics" -> {
        return metricsOfLastWrite();
      }
      default -> {
        return spark.sql(argument.asText()).collectAsList().stream().map(Row::toString).sorted().toList();
      }
    }
    return List.of();
  }

  private static void submit(JsonNode settings) throws Exception {
    Map<CatalogTable, Seq<CatalogTablePartition>> tables = new HashMap<>();
    if (spark != null) {
      ExternalCatalog catalog = spark.sharedState().externalCatalog();
      for (String name : settings.has(Driver.KEEP_TABLES) ? Scala.list(catalog.listTables(DATABASE)) : List.<String>of()) {
        CatalogTable table = catalog.getTable(DATABASE, name);
        tables.put(table, catalog.listPartitions(DATABASE, name, Option.empty()));
      }
      spark.stop();
    }
    SparkSession.Builder builder = SparkSession.builder();
    settings.fieldNames().forEachRemaining(key -> builder.config(key, settings.path(key).asText()));
    spark = builder.getOrCreate();
    tables.forEach((table, partitions) -> {
      spark.sharedState().externalCatalog().createTable(table, false);
      spark.sharedState().externalCatalog()
          .createPartitions(DATABASE, table.identifier().table(), Scala.seq(Scala.list(partitions)), false);
    });
  }

  private static void write(Write write) throws Exception {
    if (write.format().equals("sql")) {
      spark.sql(write.query());
    } else if (write.format().equals("stream")) {
      spark.readStream().format("rate-micro-batch").option("rowsPerBatch", 1).load().writeStream()
          .foreachBatch((VoidFunction2<Dataset<Row>, Long>) (rows, id) ->
              rows.repartition(1).write().mode("append").json(write.path()))
          .trigger(Trigger.AvailableNow()).start().awaitTermination();
    } else if (write.format().startsWith("rdd")) {
      JavaRDD<String> lines = spark.sql(write.query()).toJSON().javaRDD();
      if (write.format().equals("rdd")) {
        lines.saveAsTextFile(write.path());
      } else {
        lines.mapToPair(line -> new Tuple2<>(NullWritable.get(), new Text(line)))
            .saveAsNewAPIHadoopFile(write.path(), NullWritable.class, Text.class, TextOutputFormat.class);
      }
    } else {
      Dataset<Row> rows = spark.sql(write.query());
      if (write.options().containsKey(Write.THROUGH_RDD)) {
        rows = throughRdd(rows);
      }
      DataFrameWriter<Row> writer = rows.write().format(write.format()).mode(write.mode()).options(write.options());
      if (write.partitionBy() != null) {
        writer = writer.partitionBy(write.partitionBy());
      }
      if (write.path().contains("/")) {
        writer.save(write.path());
      } else {
        writer.saveAsTable(write.path());
      }
    }
  }

  private static Dataset<Row> throughRdd(Dataset<Row> rows) {
    return spark.createDataFrame(rows.javaRDD(), rows.schema());
  }

  /** As Spark's UI shows them. */
  private static List<String> metricsOfLastWrite() throws Exception {
    spark.sparkContext().listenerBus().waitUntilEmpty();
    SQLAppStatusStore store = spark.sharedState().statusStore();
    SQLExecutionUIData last = store.executionsList().last();
    Await.until("the metrics", () -> store.execution(last.executionId()).get().metricValues() != null);
    List<String> metrics = new ArrayList<>();
    for (SparkPlanGraphNode node : Scala.list(store.planGraph(last.executionId()).allNodes())) {
      for (SQLPlanMetric metric : Scala.list(node.metrics())) {
        if (node.name().contains("InsertInto") && !metric.name().contains("time")) {
          metrics.add(metric.name() + " " + store.executionMetrics(last.executionId()).get(metric.accumulatorId()));
        }
      }
    }
    return metrics.stream().sorted().toList();
  }

  private static void register(long plus, boolean deterministic) {
    UserDefinedFunction function = functions.udf((UDF1<Long, Long>) id -> id + plus, DataTypes.LongType);
    spark.udf().register("plus", deterministic ? function : function.asNondeterministic());
  }
}
