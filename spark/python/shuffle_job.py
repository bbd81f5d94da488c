"""An ordinary PySpark job that joins, aggregates and sorts, once for each pair: shuffle_job.py (ORDERS OUTPUT)..."""

import sys
import time

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F


def totals(spark: SparkSession, count: int) -> DataFrame:
    orders = spark.range(0, count, 1, 16).select(
        F.col("id").alias("order"),
        F.pmod(F.xxhash64("id"), F.lit(count // 8)).alias("customer"),
        F.md5(F.col("id").cast("string")).alias("note"),
    )
    items = spark.range(0, 2 * count, 1, 16).select(
        F.pmod(F.xxhash64("id", F.lit(1)), F.lit(count)).alias("order"), (F.col("id") % 1000).alias("cents")
    )
    return (
        orders.hint("merge")
        .join(items, "order")
        .groupBy("customer")
        .agg(F.count("*").alias("items"), F.sum("cents").alias("cents"), F.max("note").alias("note"))
        .orderBy("cents", "customer")
    )


def main(arguments: list[str]) -> None:
    spark = SparkSession.builder.getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    spark.sparkContext.setJobGroup("totals", "totals")
    for count, output in zip(arguments[::2], arguments[1::2], strict=True):
        start = time.monotonic()
        totals(spark, int(count)).write.mode("append").parquet(output)
        print(f"job: wrote in {time.monotonic() - start:.3f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
