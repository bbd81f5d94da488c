"""An ordinary PySpark job, which knows nothing of Gavel: job.py MODE PARTITIONS ROWS_EACH HASHES OUTPUT...

It writes the same rows to each output in turn, and prints how long each write took and what the output then holds.
"""

import sys
import time

from pyspark.sql import SparkSession
from pyspark.sql import functions as F


def main(mode: str, partitions: int, rows_each: int, hashes: int, outputs: list[str]) -> None:
    spark = SparkSession.builder.getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    text = F.col("id").cast("string")
    for _ in range(hashes):
        text = F.sha2(text, 512)
    rows = spark.range(0, partitions * rows_each, 1, partitions).select("id", F.substring(text, 1, 16).alias("text"))
    for output in outputs:
        start = time.monotonic()
        rows.write.mode(mode).parquet(output)
        print(f"job: wrote in {time.monotonic() - start:.3f} s", flush=True)
    found = spark.read.parquet(outputs[-1]).agg(F.count("id"), F.count_distinct("id")).collect()[0]
    print(f"job: the output has {found[0]} rows, with {found[1]} ids", flush=True)
    spark.stop()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
