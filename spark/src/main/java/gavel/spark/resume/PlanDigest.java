package gavel.spark.resume;

import gavel.spark.plan.Scala;
import gavel.spark.resume.Fingerprint.NotRepeatable;
import gavel.spark.rule.Digest;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.spark.Partition;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.AttributeReference;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.PythonUDF;
import org.apache.spark.sql.catalyst.expressions.ScalaUDF;
import org.apache.spark.sql.catalyst.expressions.aggregate.Average;
import org.apache.spark.sql.catalyst.expressions.aggregate.Sum;
import org.apache.spark.sql.catalyst.types.DataTypeUtils;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.execution.CoalescedPartitionSpec;
import org.apache.spark.sql.execution.FileSourceScanExec;
import org.apache.spark.sql.execution.LocalTableScanExec;
import org.apache.spark.sql.execution.PartialReducerPartitionSpec;
import org.apache.spark.sql.execution.RangeExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.WholeStageCodegenExec;
import org.apache.spark.sql.execution.adaptive.QueryStageExec;
import org.apache.spark.sql.execution.datasources.FileFormat;
import org.apache.spark.sql.execution.datasources.FilePartition;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.PartitionedFile;
import org.apache.spark.sql.execution.datasources.WriteJobDescription;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DoubleType;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.CalendarInterval;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Enumeration;
import scala.Product;

/** Hashes every field of a physical plan, and throws {@link NotRepeatable} at the first that it does not understand. */
final class PlanDigest {
  /** Another format may read what no field of the plan shows. */
  private static final Set<String> FORMATS = Set.of(
      "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat",
      "org.apache.spark.sql.execution.datasources.orc.OrcFileFormat",
      "org.apache.spark.sql.execution.datasources.csv.CSVFileFormat",
      "org.apache.spark.sql.execution.datasources.json.JsonFileFormat",
      "org.apache.spark.sql.execution.datasources.text.TextFileFormat",
      "org.apache.spark.sql.execution.datasources.xml.XmlFileFormat",
      "org.apache.spark.sql.avro.AvroFileFormat");
  /** Plain and Arrow-encoded functions of one row. Others see batches, whose bounds may vary. */
  private static final Set<Integer> PYTHON_ROW_FUNCTIONS = Set.of(100, 101);

  private final Digest digest = new Digest();
  /** Spark's ids depend on what else the JVM has planned, so they are numbered as they are met. */
  private final Map<ExprId, Integer> ids = new HashMap<>();
  private final SQLConf conf;

  private PlanDigest(SQLConf conf) {
    this.conf = conf;
  }

  static String of(SparkPlan writeFiles, WriteJobDescription description) {
    PlanDigest plan = new PlanDigest(writeFiles.conf());
    Map<String, String> settings = new TreeMap<>(Scala.sorted(plan.conf.getAllConfs()));
    // The warehouse defaults to the working directory, which a cluster manager makes anew for each driver.
    settings.keySet().removeIf(key -> !key.startsWith("spark.sql.") || key.equals("spark.sql.warehouse.dir"));
    for (Map.Entry<String, String> hadoop : description.serializableHadoopConf().value()) {
      if (hadoop.getKey().matches("(parquet|orc)\\..*")) {
        settings.put(hadoop.getKey(), hadoop.getValue());
      }
    }
    plan.addAll(writeFiles.sparkContext().version(), Runtime.version().feature(), plan.conf.sessionLocalTimeZone(),
        settings, DataTypeUtils.fromAttributes(description.allColumns()), description.allColumns(), writeFiles);
    return plan.digest.finish();
  }

  private void addAll(Object... values) {
    digest.add("[" + values.length);
    Arrays.stream(values).forEach(this::add);
  }

  private void add(Object value) {
    if (value == null || value instanceof String || value instanceof Number || value instanceof Boolean
        || value instanceof Enumeration.Value || value instanceof Enum || value instanceof CalendarInterval) {
      digest.add(value == null ? "null" : "=" + value);
    } else if (value instanceof Decimal decimal) {
      digest.add(decimal.toString());
    } else if (value instanceof UTF8String string) {
      digest.add(string.getBytes());
    } else if (value instanceof byte[] bytes) {
      digest.add(bytes);
    } else if (value instanceof ExprId id) {
      digest.add("#" + ids.computeIfAbsent(id, unseen -> ids.size()));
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
    } else {
      addFields(value);
    }
  }

  private void addOperator(SparkPlan plan) {
    if (plan instanceof WholeStageCodegenExec generated) {
      add(generated.child());
    } else if (plan instanceof QueryStageExec stage) {
      add(stage.plan());
    } else if (plan instanceof RangeExec range) {
      addAll("range", range.start(), range.end(), range.step(), range.numSlices(), range.output());
    } else if (plan instanceof LocalTableScanExec local) {
      addAll("rows", local.output(), local.execute().getNumPartitions(), local.rows().size());
      Scala.list(local.rows()).forEach(row -> addValue(row, local.schema()));
    } else if (plan instanceof FileSourceScanExec scan) {
      addScan(scan);
    } else {
      addFields(plan);
    }
  }

  /** Partition filters and buckets count through the splits that they chose. */
  private void addScan(FileSourceScanExec scan) {
    HadoopFsRelation source = scan.relation();
    Map<String, String> options = Scala.sorted(source.options());
    if (conf.ignoreCorruptFiles() || conf.ignoreMissingFiles()
        || options.keySet().stream().anyMatch(key -> key.matches("(?i)ignore(Corrupt|Missing)Files"))) {
      throw new NotRepeatable("it ignores input files that it cannot read");
    }
    Partition[] partitions = scan.inputRDD().partitions();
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
    if (!expression.deterministic() && Scala.list(expression.children()).stream().allMatch(Expression::deterministic)) {
      throw new NotRepeatable(expression.prettyName() + " is not deterministic");
    }
    if ((expression instanceof Sum || expression instanceof Average) && expression.dataType() instanceof DoubleType) {
      throw new NotRepeatable("a floating-point " + expression.prettyName() + " depends on the order of its rows");
    }
    if (expression instanceof Literal literal) {
      add(literal.dataType());
      addValue(literal.value(), literal.dataType());
    } else if (expression instanceof AttributeReference column) {
      // Without names, in which Spark often puts ids. They matter only in a scan and in the output.
      addAll("column", column.exprId(), column.dataType(), column.nullable());
    } else if (expression instanceof Alias alias) {
      addAll("alias", alias.exprId(), alias.child());
    } else if (expression instanceof ScalaUDF udf) {
      addAll("udf", UserCode.jvm(conf, udf.function()), udf.dataType(), udf.nullable(), udf.children());
    } else if (expression instanceof PythonUDF udf && PYTHON_ROW_FUNCTIONS.contains(udf.evalType())) {
      addAll("python", UserCode.python(conf, udf.func()), udf.dataType(), udf.evalType(), udf.resultId(), udf.children());
    } else {
      addFields(expression);
    }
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
    } else {
      add(value);
    }
  }

  private void addType(DataType type) {
    String json = type.json();
    // Strings that are equal under a collation differ, and which one a group keeps depends on order.
    if (json.contains("\"udt\"") || json.contains(" collate ") || json.contains("__COLLATIONS")) {
      throw new NotRepeatable("the type " + type.simpleString() + " is not on the allow-list");
    }
    digest.add(json);
  }

  private void addFormat(FileFormat format) {
    String name = format.getClass().getName();
    if (!FORMATS.contains(name)) {
      throw unknown(format);
    }
    digest.add(name);
  }

  private void addFields(Object value) {
    String name = value.getClass().getName();
    // Such as None, a join type or a sort direction.
    boolean constant = value instanceof Product product && product.productArity() == 0 && name.endsWith("$")
        && (name.startsWith("scala.") || name.startsWith("org.apache.spark."));
    if (!constant && !AllowList.has(value)) {
      throw unknown(value);
    }
    digest.add(name);
    List<Object> fields = Scala.list(((Product) value).productIterator());
    addAll(fields.toArray());
  }

  private static NotRepeatable unknown(Object value) {
    return new NotRepeatable(value.getClass().getSimpleName() + " is not on the allow-list");
  }
}
