package gavel.spark.resume;

import java.util.Arrays;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * The parts of a plan that put the same rows in each partition every time, in whatever order their input arrives, and
 * whose constructor's arguments say all about their result. Add a class only after reading its source in both Sparks.
 *
 * <p>Left out for cause: range and round-robin partitioning, coalesce, limits, samples, windows, first and last,
 * collected lists, caches, subqueries, and sources other than files.
 */
final class AllowList {
  private static final String EXECUTION = "org.apache.spark.sql.execution.";
  private static final String CATALYST = "org.apache.spark.sql.catalyst.";

  private static final Set<String> CLASSES = Arrays.stream(new String[][] {
      {EXECUTION, """
          ProjectExec FilterExec SortExec UnionExec ExpandExec GenerateExec ColumnarToRowExec InputAdapter
          aggregate.HashAggregateExec aggregate.SortAggregateExec aggregate.ObjectHashAggregateExec
          joins.BroadcastHashJoinExec joins.SortMergeJoinExec joins.ShuffledHashJoinExec joins.HashedRelationBroadcastMode
          exchange.ShuffleExchangeExec exchange.BroadcastExchangeExec exchange.ReusedExchangeExec
          adaptive.AQEShuffleReadExec PartialMapperPartitionSpec CoalescedMapperPartitionSpec
          python.BatchEvalPythonExec python.ArrowEvalPythonExec datasources.WriteFilesExec"""},
      {CATALYST, """
          plans.physical.HashPartitioning plans.ExistenceJoin catalog.BucketSpec"""},
      {CATALYST + "expressions.", """
          BoundReference SortOrder Cast Empty2Null NumericEvalContext
          CheckOverflow CheckOverflowInSum CheckOverflowInTableInsert MakeDecimal UnscaledValue DecimalAddNoOverflowCheck
          DecimalDivideWithOverflowCheck KnownNotNull KnownNullable KnownFloatingPointNormalized objects.AssertNotNull
          Add Subtract Multiply Divide IntegralDivide Remainder Pmod UnaryMinus Abs Least Greatest Round BRound Floor Ceil
          Sqrt Pow Exp Log BitwiseAnd BitwiseOr BitwiseXor BitwiseNot ShiftLeft ShiftRight ShiftRightUnsigned
          And Or Not EqualTo EqualNullSafe LessThan LessThanOrEqual GreaterThan GreaterThanOrEqual In InSet
          IsNull IsNotNull IsNaN NaNvl AtLeastNNonNulls Coalesce If CaseWhen
          Concat ConcatWs Substring SubstringIndex Upper Lower Length StringTrim StringTrimLeft StringTrimRight StringLPad
          StringRPad StringRepeat StringReplace StringSplit StringInstr Reverse StartsWith EndsWith Contains Like RLike
          RegExpReplace RegExpExtract Hex Unhex Md5 Sha1 Sha2 Crc32 Murmur3Hash XxHash64 GetJsonObject
          Year Quarter Month DayOfMonth DayOfWeek DayOfYear WeekOfYear Hour Minute Second DateAdd DateSub DateDiff AddMonths
          LastDay TruncDate TruncTimestamp DateFormatClass GetTimestamp UnixTimestamp ToUnixTimestamp FromUnixTime
          CreateArray CreateMap CreateNamedStruct GetStructField GetArrayItem GetArrayStructFields GetMapValue ElementAt
          Size ArrayContains Explode PosExplode
          aggregate.AggregateExpression aggregate.Count aggregate.Min aggregate.Max aggregate.Sum aggregate.Average"""},
      {CATALYST + "optimizer.", "NormalizeNaNAndZero"},
      {"scala.", "Some Tuple2"},
  }).flatMap(group -> Arrays.stream(group[1].split("\\s+")).map(name -> group[0] + name)).collect(Collectors.toSet());

  private AllowList() {}

  static boolean has(Object node) {
    return CLASSES.contains(node.getClass().getName());
  }
}
