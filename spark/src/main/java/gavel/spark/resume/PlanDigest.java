package gavel.spark.resume;

import gavel.spark.exchange.HookedExchange;
import gavel.spark.plan.Fields;
import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import gavel.spark.rule.Digest;
import java.time.ZoneId;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import org.apache.spark.Partition;
import org.apache.spark.api.python.PythonFunction;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.encoders.ExpressionEncoder;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.AttributeReference;
import org.apache.spark.sql.catalyst.expressions.CallMethodViaReflection;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedLambdaVariable;
import org.apache.spark.sql.catalyst.expressions.PythonUDF;
import org.apache.spark.sql.catalyst.expressions.ScalaUDF;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.MapData;
import org.apache.spark.sql.execution.BaseScriptTransformationExec;
import org.apache.spark.sql.execution.CoalescedPartitionSpec;
import org.apache.spark.sql.execution.CollectMetricsExec;
import org.apache.spark.sql.execution.ExecSubqueryExpression;
import org.apache.spark.sql.execution.FileSourceScanExec;
import org.apache.spark.sql.execution.LocalTableScanExec;
import org.apache.spark.sql.execution.PartialReducerPartitionSpec;
import org.apache.spark.sql.execution.RangeExec;
import org.apache.spark.sql.execution.SampleExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.TakeOrderedAndProjectExec;
import org.apache.spark.sql.execution.WholeStageCodegenExec;
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec;
import org.apache.spark.sql.execution.adaptive.QueryStageExec;
import org.apache.spark.sql.execution.columnar.InMemoryTableScanExec;
import org.apache.spark.sql.execution.datasources.FileFormat;
import org.apache.spark.sql.execution.datasources.FilePartition;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.PartitionedFile;
import org.apache.spark.sql.execution.exchange.Exchange;
import org.apache.spark.sql.execution.exchange.ReusedExchangeExec;
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;
import org.apache.spark.sql.execution.joins.CartesianProductExec;
import org.apache.spark.sql.execution.python.EvalPythonExec;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.ObjectType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.types.UserDefinedType;
import org.apache.spark.unsafe.types.CalendarInterval;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Enumeration;
import scala.Option;
import scala.Product;
import scala.reflect.ClassTag;

/**
 * Hashes every field of a stage's operators, and notes each part whose result the fields do not decide. The first release stored
 * this digest for the plans that it could resume, so the digests of those plans must not change.
 */
final class PlanDigest {
  /** Another format may read what no field of the plan shows. */
  private static final Set<String> FORMATS = Set.of(
      "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat",
      "org.apache.spark.sql.execution.datasources.orc.OrcFileFormat",
      "org.apache.spark.sql.execution.datasources.csv.CSVFileFormat",
      "org.apache.spark.sql.execution.datasources.json.JsonFileFormat",
      "org.apache.spark.sql.execution.datasources.text.TextFileFormat",
      "org.apache.spark.sql.execution.datasources.xml.XmlFileFormat",
      "org.apache.spark.sql.execution.datasources.binaryfile.BinaryFileFormat",
      "org.apache.spark.sql.avro.AvroFileFormat");

  private final Digest digest = new Digest();
  private final Set<String> obstacles = new LinkedHashSet<>();
  /** Spark's ids depend on what else the JVM has planned, so they are numbered as they are met. */
  private final Map<ExprId, Integer> ids = new HashMap<>();
  private final SQLConf conf;
  private final Inputs inputs;
  private boolean inCrossJoin;
  private String codeVersion;

  private PlanDigest(SQLConf conf, Inputs inputs) {
    this.conf = conf;
    this.inputs = inputs;
  }

  static Fingerprint of(SQLConf conf, Inputs inputs, Object... parts) {
    PlanDigest plan = new PlanDigest(conf, inputs);
    try {
      plan.addAll(parts);
    } catch (RuntimeException | LinkageError | StackOverflowError e) {
      // This can happen under a Spark whose internals differ from those that the jar was built against.
      plan.obstacles.add("its plan could not be read: " + e);
    }
    return Fingerprint.of(plan.digest, plan.obstacles);
  }

  private void addAll(Object... values) {
    digest.add("[" + values.length);
    for (Object value : values) {
      try {
        add(value);
      } catch (NotRepeatable e) {
        obstacles.add(e.getMessage());
      }
    }
  }

  private void add(Object value) {
    if (value == null || value instanceof String || value instanceof Number || value instanceof Boolean
        || value instanceof Enumeration.Value || value instanceof Enum || value instanceof CalendarInterval
        || value instanceof Character || value instanceof ZoneId || value instanceof Locale) {
      digest.add(value == null ? "null" : "=" + value);
    } else if (value instanceof Decimal decimal) {
      digest.add(decimal.toString());
    } else if (value instanceof UTF8String string) {
      digest.add(string.getBytes());
    } else if (value instanceof byte[] bytes) {
      digest.add(bytes);
    } else if (value instanceof ExprId id) {
      digest.add("#" + ids.computeIfAbsent(id, unseen -> ids.size()));
    } else if (value instanceof Fingerprint input) {
      digest.add(input.value());
      obstacles.addAll(input.obstacles());
    } else if (value instanceof Class<?> type) {
      addClass(type);
    } else if (value instanceof ClassTag<?> tag) {
      addClass(tag.runtimeClass());
    } else if (value instanceof DataType type) {
      addType(type);
    } else if (value instanceof Metadata metadata) {
      digest.add(metadata.json());
    } else if (value instanceof FileFormat format) {
      addFormat(format);
    } else if (value instanceof SparkPlan plan) {
      addOperator(plan);
    } else if (value instanceof Expression expression) {
      addExpression(expression);
    } else if (value instanceof ExpressionEncoder<?> encoder) {
      addAll("encoder", encoder.clsTag(), encoder.schema());
    } else if (value instanceof PythonFunction function) {
      add(UserCode.python(conf, function));
    } else if (value instanceof CoalescedPartitionSpec spec) {
      // Without the size, which varies with the order of the rows.
      addAll("coalesced", spec.startReducerIndex(), spec.endReducerIndex());
    } else if (value instanceof PartialReducerPartitionSpec spec) {
      addAll("partial", spec.reducerIndex(), spec.startMapIndex(), spec.endMapIndex());
    } else if (value instanceof Map<?, ?> map) {
      addAll(map.keySet().toArray());
      addAll(map.values().toArray());
    } else if (value instanceof scala.collection.Iterable<?> items) {
      addAll(Scala.list(items).toArray());
    } else if (value instanceof List<?> items && UserCode.isSparks(value.getClass())) {
      addAll(items.toArray());
    } else if (value instanceof Object[] items) {
      addAll(items);
    } else if (value instanceof Product product && UserCode.isSparks(value.getClass())) {
      addFields(product);
    } else {
      add(UserCode.jvm(codeVersion(), value));
    }
  }

  private void addOperator(SparkPlan plan) {
    if (plan instanceof WholeStageCodegenExec || plan instanceof DriverRows) {
      add(plan.children().head());
    } else if (plan instanceof QueryStageExec stage) {
      add(stage.plan());
    } else if (plan instanceof AdaptiveSparkPlanExec adaptive) {
      add(adaptive.executedPlan());
    } else if (plan instanceof Exchange exchange) {
      addExchange(plan, exchange);
    } else if (plan instanceof ReusedExchangeExec reused) {
      addExchange(plan, reused.child());
    } else if (plan.children().isEmpty()) {
      addSource(plan);
    } else {
      addUnseen(plan);
      boolean outer = inCrossJoin;
      inCrossJoin |= plan instanceof CartesianProductExec;
      addFields(plan);
      inCrossJoin = outer;
    }
  }

  /** Covers what an operator depends on or does that its fields do not show. */
  private void addUnseen(SparkPlan plan) {
    if (plan instanceof CollectMetricsExec) {
      obstacles.add("observe would miss the rows of the tasks that are kept");
    } else if (plan instanceof BaseScriptTransformationExec) {
      obstacles.add("it runs a script");
    } else if (!UserCode.isSparks(plan.getClass())) {
      obstacles.add("another extension has put " + plan.nodeName() + " in its plan");
    } else if (plan instanceof TakeOrderedAndProjectExec && inCrossJoin) {
      obstacles.add("every task of a cross join reads a top-n, whose shuffle cannot be saved");
    } else if (plan instanceof SampleExec sample && sample.productElement(3) instanceof Option<?> seed && seed.isEmpty()) {
      // Newer Sparks draw the seed here, into a field that is not among the constructor's.
      add(Fields.get(SampleExec.class, sample, "resolvedSeed"));
    } else if (plan.getClass().getPackageName().endsWith(".python") && !(plan instanceof EvalPythonExec)) {
      Scala.list(plan.children()).forEach(child -> add(child.schema())); // A function of a frame sees its columns' names.
    }
  }

  private void addExchange(SparkPlan plan, Exchange exchange) {
    Fingerprint rows = inputs.ofExchange(exchange, plan instanceof ReusedExchangeExec || inCrossJoin);
    if (rows == null) {
      addFields(plan);
    } else {
      addAll("exchange", rows, plan.output());
    }
  }

  private void addSource(SparkPlan source) {
    if (source instanceof RangeExec range) {
      addAll("range", range.start(), range.end(), range.step(), range.numSlices(), range.output());
    } else if (source instanceof LocalTableScanExec local) {
      addAll("rows", local.output(), inputs.hasSplits() ? local.execute().getNumPartitions() : 0, local.rows().size());
      Scala.list(local.rows()).forEach(row -> addValue(row, local.schema()));
    } else if (source instanceof FileSourceScanExec scan && Plans.listsPlainFiles(scan.relation().location())) {
      addScan(scan);
    } else if (source.nodeName().matches("EmptyRelation|(Scan )?OneRowRelation")) {
      addAll(source.nodeName(), source.output());
    } else if (source instanceof InMemoryTableScanExec) {
      obstacles.add("it reads a cache");
    } else {
      obstacles.add("it reads a source whose rows have no version (" + source.nodeName().strip() + ")");
    }
  }

  /** Partition filters and buckets are not hashed. They show in the splits that they select. */
  private void addScan(FileSourceScanExec scan) {
    HadoopFsRelation source = scan.relation();
    Map<String, String> options = Scala.sorted(source.options());
    if (conf.ignoreCorruptFiles() || conf.ignoreMissingFiles()
        || options.keySet().stream().anyMatch(key -> key.matches("(?i)ignore(Corrupt|Missing)Files"))) {
      obstacles.add("it ignores input files that it cannot read");
    }
    Partition[] partitions = inputs.hasSplits() ? scan.inputRDD().partitions() : new Partition[0];
    addAll("files", source.fileFormat(), options, source.dataSchema(), source.partitionSchema(), scan.requiredSchema(),
        scan.schema(), scan.output(), scan.dataFilters(), partitions.length);
    for (Partition partition : partitions) {
      PartitionedFile[] splits = ((FilePartition) partition).files();
      add(splits.length);
      for (PartitionedFile split : splits) {
        addAll(split.urlEncodedPath(), split.start(), split.length(), split.fileSize(), split.modificationTime());
        addValue(split.partitionValues(), source.partitionSchema());
      }
    }
  }

  private void addExpression(Expression expression) {
    if (expression instanceof Literal literal) {
      add(literal.dataType());
      addValue(literal.value(), literal.dataType());
    } else if (expression instanceof AttributeReference column) {
      // Without names, in which Spark often puts ids. They matter only in a scan and in the output.
      addAll("column", column.exprId(), column.dataType(), column.nullable());
    } else if (expression instanceof Alias alias) {
      addAll("alias", alias.exprId(), alias.child());
    } else if (expression instanceof ScalaUDF udf) {
      addAll("udf", UserCode.jvm(codeVersion(), udf.function()), udf.dataType(), udf.nullable(), udf.children());
    } else if (expression instanceof PythonUDF udf) {
      addAll("python", udf.func(), udf.dataType(), udf.evalType(), udf.resultId(), udf.children());
    } else if (expression instanceof NamedLambdaVariable variable) {
      addAll("lambda", variable.exprId(), variable.dataType(), variable.nullable());
    } else if (expression instanceof ExecSubqueryExpression subquery) {
      addAll(subquery.nodeName(), inputs.ofSubquery(subquery.plan()), subquery.children());
    } else {
      if (!UserCode.isSparks(expression.getClass()) || loadsClassByName(expression)) {
        addAll(expression.getClass(), codeVersion());
      }
      addFields(expression);
    }
  }

  /** Such an expression is Spark's own, and yet its result may depend on a user's class. */
  private static boolean loadsClassByName(Expression expression) {
    return expression instanceof CallMethodViaReflection
        || expression.getClass().getName().startsWith("org.apache.spark.sql.protobuf.");
  }

  private void addValue(Object value, DataType type) {
    if (value instanceof InternalRow row && type instanceof StructType struct) {
      for (int i = 0; i < struct.size(); i++) {
        DataType field = struct.fields()[i].dataType();
        addValue(row.isNullAt(i) ? null : row.get(i, field), field);
      }
    } else if (value instanceof ArrayData array && type instanceof ArrayType of) {
      add(array.numElements());
      for (int i = 0; i < array.numElements(); i++) {
        addValue(array.isNullAt(i) ? null : array.get(i, of.elementType()), of.elementType());
      }
    } else if (value instanceof MapData map && type instanceof MapType of) {
      addValue(map.keyArray(), new ArrayType(of.keyType(), false));
      addValue(map.valueArray(), new ArrayType(of.valueType(), true));
    } else {
      add(value);
    }
  }

  private void addType(DataType type) {
    if (type instanceof ObjectType object) {
      addClass(object.cls());
      return;
    }
    digest.add(type.json());
    if (type.existsRecursively(part -> part instanceof UserDefinedType && !UserCode.isSparks(part.getClass()))) {
      add(codeVersion());
    }
  }

  private void addClass(Class<?> type) {
    digest.add(type.getName());
    if (!UserCode.isSparks(type)) {
      add(codeVersion());
    }
  }

  /** Computed only once, since that reads the whole class path. */
  private String codeVersion() {
    if (codeVersion == null) {
      codeVersion = ""; // If it cannot be found, one obstacle is enough.
      codeVersion = UserCode.jvmVersion(conf);
    }
    return codeVersion;
  }

  private void addFormat(FileFormat format) {
    String name = format.getClass().getName();
    if (!FORMATS.contains(name)) {
      obstacles.add("the format " + name + " is not Spark's own");
    }
    digest.add(name);
  }

  private void addFields(Product value) {
    digest.add((value instanceof HookedExchange ? ShuffleExchangeExec.class : value.getClass()).getName());
    addAll(Scala.list(value.productIterator()).toArray());
  }
}
