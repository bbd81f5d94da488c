package gavel.spark.write;

import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import gavel.spark.rule.Digest;
import gavel.spark.rule.Query;
import gavel.spark.rule.Query.Part;
import gavel.spark.rule.Query.Visibility;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.apache.spark.api.python.PythonFunction;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.encoders.ExpressionEncoder;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ExpressionWithRandomSeed;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.expressions.NamedLambdaVariable;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.expressions.objects.LambdaVariable;
import org.apache.spark.sql.catalyst.plans.logical.CTERelationDef;
import org.apache.spark.sql.catalyst.plans.logical.CTERelationRef;
import org.apache.spark.sql.catalyst.plans.logical.CollectMetrics;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.OneRowRelation;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.Range;
import org.apache.spark.sql.catalyst.plans.logical.RepartitionOperation;
import org.apache.spark.sql.catalyst.plans.logical.ResolvedHint;
import org.apache.spark.sql.catalyst.plans.logical.Sample;
import org.apache.spark.sql.catalyst.plans.logical.ScriptTransformation;
import org.apache.spark.sql.catalyst.plans.logical.SubqueryAlias;
import org.apache.spark.sql.catalyst.plans.logical.View;
import org.apache.spark.sql.execution.LogicalRDD;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.InsertIntoHadoopFsRelationCommand;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import org.apache.spark.sql.execution.datasources.jdbc.JDBCRelation;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.ObjectType;
import org.apache.spark.unsafe.types.CalendarInterval;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Enumeration;
import scala.Option;
import scala.Product;
import scala.reflect.ClassTag;

/**
 * Hashes every field of an analyzed query, except what differs between two runs of the same program. Unlike a physical plan's
 * digest, it says nothing of which partition a row is in, so it works for any operator.
 */
final class QueryDigest {
  /** The settings that can change a result. Others change only how fast the same rows are computed. */
  private static final Pattern SETTINGS_FOR_ROWS = Pattern.compile("spark\\.sql\\.(legacy|ansi|session|parquet|orc|avro|csv|json"
      + "|xml|datetime|function|parser|decimalOperations|files\\.ignore|caseSensitive|mapKeyDedup|storeAssignment"
      + "|timestampType).*");
  /** Spark adds these to a user's options, and not in the same way for every statement. */
  private static final Pattern SPARKS_OPTIONS = Pattern.compile("paths?|__.*|serialization\\.format|partitionoverwritemode");

  private final SQLConf conf;
  private final Map<Part, Digest> parts = new EnumMap<>(Part.class);
  /** Spark's ids depend on what else the JVM has planned, so they are numbered as they are met. */
  private final Map<Object, Integer> ids = new HashMap<>();
  private final Set<Long> seeds = new HashSet<>();
  /** The ids of common table expressions. One that is defined above the write is not seen here. */
  private final Set<Long> definedTables = new HashSet<>();
  private final Set<Long> usedTables = new HashSet<>();
  private final CodeDigest code;
  private boolean unversioned;
  private boolean samples;

  QueryDigest(InsertIntoHadoopFsRelationCommand insert, LogicalPlan query, SQLConf conf) {
    this.conf = conf;
    code = new CodeDigest(conf, part(Part.FUNCTIONS), part(Part.CODE_VERSION));
    words(Part.FORMAT, insert.fileFormat().getClass().getName(), options(insert.options()), insert.bucketSpec(),
        Scala.list(insert.partitionColumns()).stream().map(Attribute::name).toList());
    words(Part.COLUMNS, Scala.list(insert.outputColumnNames()),
        Scala.list(query.output()).stream().map(column -> column.dataType().catalogString()).toList());
    Map<String, String> settings = Scala.sorted(conf.getAllConfs());
    settings.keySet().removeIf(key -> !SETTINGS_FOR_ROWS.matcher(key).matches());
    words(Part.SETTINGS, settings);
    try {
      addWithoutRenaming(query);
      unversioned |= !definedTables.containsAll(usedTables);
    } catch (RuntimeException | LinkageError | StackOverflowError unreadable) {
      unversioned = true;
    }
  }

  /**
   * {@code trustCode} is for a finished job. It cannot compare rows, so it assumes that code which it cannot see is unchanged.
   */
  Query query(Set<Long> caches, boolean trustCode) {
    Map<Part, String> digests = new EnumMap<>(Part.class);
    parts.forEach((part, digest) -> digests.put(part, Digest.of(digest.finish())));
    Set<Long> draws = new HashSet<>(seeds);
    draws.addAll(caches);
    return new Query(digests, unversioned || code.unreadable() ? Visibility.PARTIAL
        : code.callsUnknownCode() && !trustCode ? Visibility.ALL_DATA : Visibility.WHOLE, draws);
  }

  /** Whether it takes a sample whose seed Spark chose, as each part of a randomSplit does. */
  boolean samples() {
    return samples;
  }

  /**
   * Hashes the query without its outer projections that only rename. An insert adds one for the table's names and types, and the
   * creation of that table does not.
   */
  private void addWithoutRenaming(LogicalPlan query) {
    List<ExprId> columns = Scala.list(query.output()).stream().map(Attribute::exprId).toList();
    LogicalPlan node = query;
    while (node instanceof Project project && Scala.list(project.projectList()).stream().allMatch(one -> renamed(one) != null)) {
      Map<ExprId, ExprId> sources = new HashMap<>();
      Scala.list(project.projectList()).forEach(column -> sources.put(column.exprId(), renamed(column)));
      columns = columns.stream().map(sources::get).toList();
      node = project.child();
    }
    add(node);
    columns.forEach(this::add);
  }

  private static ExprId renamed(Object expression) {
    if (expression instanceof Alias alias) {
      return renamed(alias.child());
    } else if (expression instanceof Cast cast) {
      return cast.dataType().catalogString().equals(cast.child().dataType().catalogString()) ? renamed(cast.child()) : null;
    }
    return expression instanceof Attribute column ? column.exprId() : null;
  }

  private void add(Object value) {
    if (value == null || value instanceof String || value instanceof Number || value instanceof Boolean || value instanceof Enum
        || value instanceof Enumeration.Value || value instanceof Decimal || value instanceof UTF8String || value instanceof Class
        || value instanceof CalendarInterval || value instanceof ClassTag || value instanceof ZoneId || value instanceof Locale) {
      words(Part.OPERATORS, value);
    } else if (value instanceof ExprId id) {
      addId(id);
    } else if (value instanceof DataType type) {
      words(Part.OPERATORS, type instanceof ObjectType object ? object.cls() : type.json());
    } else if (value instanceof Metadata metadata) {
      words(Part.OPERATORS, metadata.json());
    } else if (value instanceof LogicalPlan plan) {
      addOperator(plan);
    } else if (value instanceof Expression expression) {
      addExpression(expression);
    } else if (value instanceof ExpressionEncoder<?> encoder) {
      addAll(List.of(encoder.clsTag(), encoder.schema()));
    } else if (value instanceof PythonFunction function) {
      code.addPython(function);
    } else if (value instanceof scala.collection.Iterable<?> items) {
      addAll(Scala.list(items));
    } else if (value instanceof Product product && isSparks(value)) {
      addFields(product);
    } else {
      code.addJvm(value);
    }
  }

  private void addOperator(LogicalPlan plan) {
    if (plan instanceof SubqueryAlias || plan instanceof View || plan instanceof ResolvedHint) {
      add(plan.children().head());
    } else if (plan instanceof RepartitionOperation repartition) {
      words(Part.SETTINGS, plan.nodeName(), repartition.numPartitions());
      addAll(List.of(plan.children().head(), plan.expressions()));
    } else if (plan instanceof CollectMetrics observed) {
      addAll(List.of("observe", observed.child(), observed.metrics()));
    } else if (plan instanceof CTERelationDef definition) {
      definedTables.add(definition.id());
      addId("cte " + definition.id());
      add(definition.child());
    } else if (plan instanceof CTERelationRef reference) {
      usedTables.add(reference.cteId());
      addId("cte " + reference.cteId());
      add(reference.output());
    } else if (plan instanceof Sample sample) {
      // For TABLESAMPLE, Spark 3.5 chooses a small seed.
      boolean unseededSql = sample.origin().sqlText().exists(sql -> !sql.toUpperCase(Locale.ROOT).contains("REPEATABLE"));
      for (Object field : Scala.list(sample.productIterator())) {
        Object value = field instanceof Option<?> option && option.isDefined() ? option.get() : field;
        boolean drawn = value instanceof Long seed && (isDrawn(seed) || unseededSql);
        samples |= drawn;
        add(drawn ? "sample" : value);
      }
    } else if (plan.children().isEmpty()) {
      addSource(plan);
    } else {
      unversioned |= plan instanceof ScriptTransformation;
      addFields(plan);
    }
  }

  private void addSource(LogicalPlan source) {
    words(Part.SOURCES, source.nodeName());
    for (Attribute column : Scala.list(source.output())) {
      addId(column.exprId());
      words(Part.SOURCES, column.name(), column.dataType().catalogString());
    }
    if (source instanceof LogicalRelation logical && logical.relation() instanceof HadoopFsRelation files) {
      words(Part.SOURCES, files.fileFormat().getClass().getName(), options(files.options()));
      // With that setting, the optimizer answers some queries from directories' names, and leaves no scan.
      unversioned |= !Plans.listsPlainFiles(files.location()) || conf.optimizerMetadataOnly();
    } else if (source instanceof Range range) {
      words(Part.CONSTANTS, range.start(), range.end(), range.step());
    } else if (source instanceof LocalRelation local) {
      UnsafeProjection toBinary = UnsafeProjection.create(local.schema());
      words(Part.DRIVER_ROWS, local.data().size());
      for (InternalRow row : Scala.list(local.data())) {
        part(Part.DRIVER_ROWS).add(toBinary.apply(row).getBytes());
      }
    } else if (source instanceof LogicalRelation logical && logical.relation() instanceof JDBCRelation table) {
      // Without the alias that Spark numbers for a query.
      words(Part.SOURCES, table.jdbcOptions().tableOrQuery().replaceFirst("_GEN_SUBQ_\\d+$", ""));
      unversioned = true;
    } else if (source instanceof LogicalRDD rows) {
      unversioned |= !code.addIfFromPythonDriver(rows.rdd(), part(Part.DRIVER_ROWS));
    } else {
      unversioned |= !(source instanceof OneRowRelation);
    }
  }

  private void addExpression(Expression expression) {
    if (expression instanceof Literal literal && !(literal.dataType() instanceof ObjectType)) {
      add(literal.dataType());
      words(Part.CONSTANTS, literal.sql());
    } else if (expression instanceof Attribute || expression instanceof NamedLambdaVariable) {
      addId(((NamedExpression) expression).exprId());
    } else if (expression instanceof Alias alias) {
      addAll(List.of(alias.name().replaceAll("#\\d+|_\\d+\\b", ""), alias.exprId(), alias.child()));
    } else if (expression instanceof LambdaVariable variable) {
      addId("lambda " + variable.id());
    } else if (expression instanceof ExpressionWithRandomSeed random
        && random.seedExpression().eval(null) instanceof Long seed && isDrawn(seed)) {
      addFields(random.withNewSeed(0));
    } else {
      addFields(expression);
    }
  }

  /** A plan does not say who chose a seed. But Spark's and PySpark's have 63 bits, and people choose small ones. */
  private boolean isDrawn(long seed) {
    boolean drawn = seed != (int) seed;
    if (drawn) {
      seeds.add(seed);
    }
    return drawn;
  }

  private void addFields(Product value) {
    String name = value.getClass().getName();
    if (name.endsWith(".CommonExpressionId")) {
      addId("common " + value.productElement(0));
      return;
    }
    words(Part.OPERATORS, name);
    if (name.endsWith(".SQLFunction")) {
      return; // Its fields include the time of its creation, and its body is in the plan anyway.
    }
    if (!isSparks(value) || name.startsWith("org.apache.spark.sql.hive.")) {
      code.addJvmVersion();
    }
    addAll(Scala.list(value.productIterator()));
  }

  private void addAll(List<?> values) {
    words(Part.OPERATORS, "[" + values.size());
    values.forEach(this::add);
  }

  private void addId(Object id) {
    words(Part.OPERATORS, "#" + ids.computeIfAbsent(id, unseen -> ids.size()));
  }

  private static boolean isSparks(Object value) {
    return value.getClass().getName().matches("(scala|org\\.apache\\.spark)\\..*");
  }

  private static List<String> options(scala.collection.Map<String, String> given) {
    Map<String, String> options = new TreeMap<>();
    Scala.sorted(given).forEach((key, value) -> options.put(key.toLowerCase(Locale.ROOT), value));
    options.keySet().removeIf(key -> SPARKS_OPTIONS.matcher(key).matches());
    List<String> words = new ArrayList<>();
    options.forEach((key, value) -> words.add(key + "=" + Digest.of(String.valueOf(value))));
    return words;
  }

  private void words(Part part, Object... words) {
    for (Object word : words) {
      part(part).add(word == null ? "null" : "=" + word);
    }
  }

  private Digest part(Part part) {
    return parts.computeIfAbsent(part, unused -> new Digest());
  }
}
