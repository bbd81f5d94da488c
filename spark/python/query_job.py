"""An ordinary PySpark job that writes each query's result to OUTPUT/NAME: query_job.py QUERIES.json OUTPUT

All that it knows of Gavel is the setting that gives each query a job of its own.
"""

import functools
import json
import sys
import time
import traceback
from pathlib import Path

from pyspark.sql import SparkSession


def main(queries: Path, output: Path) -> None:
    spark = SparkSession.builder.getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    read = functools.cache(spark.read.parquet)
    for query in json.loads(queries.read_text()):
        name = query["name"]
        spark.conf.set("spark.gavel.job", name)
        spark.sparkContext.setJobGroup(name, name)
        for table in query["tables"]:
            read(table).createOrReplaceTempView(Path(table).name)
        start = time.monotonic()
        try:
            rows = spark.sql(query["sql"])
            # Some results have two columns of one name, which Parquet cannot hold.
            rows = rows.toDF(*(f"c{position}" for position in range(len(rows.columns))))
            # An overwrite would hide rows that were written twice.
            rows.write.mode("append").parquet(str(output / name))
            print(f"job: {name} wrote in {time.monotonic() - start:.1f} s", flush=True)
        except Exception:
            print(f"job: {name} failed\n{traceback.format_exc()[:4000]}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
