package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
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
import org.apache.spark.sql.expressions.UserDefinedFunction;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.streaming.Trigger;
import org.apache.spark.sql.types.DataTypes;
import scala.Tuple2;

/** An ordinary Spark application that does what {@link Driver} tells it, each request in a thread of its own. */
final class DriverMain {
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
      case "write" -> write(Driver.JSON.treeToValue(argument, Write.class));
      case "udf" -> register(argument.path("plus").asLong(), argument.path("deterministic").asBoolean());
      default -> {
        return spark.sql(argument.asText()).collectAsList().stream().map(Row::toString).sorted().toList();
      }
    }
    return List.of();
  }

  private static void submit(JsonNode settings) throws Exception {
    if (spark != null) {
      spark.stop();
    }
    SparkSession.Builder builder = SparkSession.builder();
    settings.fieldNames().forEachRemaining(key -> builder.config(key, settings.path(key).asText()));
    spark = builder.getOrCreate();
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
        rows = spark.createDataFrame(rows.javaRDD(), rows.schema());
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

  private static void register(long plus, boolean deterministic) {
    UserDefinedFunction function = functions.udf((UDF1<Long, Long>) id -> id + plus, DataTypes.LongType);
    spark.udf().register("plus", deterministic ? function : function.asNondeterministic());
  }
}
