"""An ordinary PySpark job, which knows nothing of Gavel: s3_job.py FILES OUTPUT

It warms up on a small write, and then prints how long one of FILES files took, and how much of that came after its tasks.
"""

import sys
import time

from pyspark.sql import SparkSession

ROWS_EACH = 100
WARM_UP_FILES = 200


def main(files: int, output: str) -> None:
    spark = SparkSession.builder.getOrCreate()
    context = spark.sparkContext
    context.setLogLevel("WARN")
    spark.range(0, WARM_UP_FILES, 1, min(files, WARM_UP_FILES)).write.parquet(output + "-warm")
    start = time.time()
    spark.range(0, files * ROWS_EACH, 1, files).write.parquet(output)
    end = time.time()

    jvm_context = context._jsc.sc()
    jvm_context.listenerBus().waitUntilEmpty()
    jobs = [jvm_context.statusStore().job(job) for job in context.statusTracker().getJobIdsForGroup()]
    # Under Gavel, a job of one task follows the publish.
    tasks_end = max(job.completionTime().get().getTime() for job in jobs if job.numTasks() == files) / 1000
    print(f"job: wrote in {end - start:.3f} s, of which {end - tasks_end:.3f} s after its tasks", flush=True)
    print(f"job: the output has {len(spark.read.parquet(output).inputFiles())} files", flush=True)
    spark.stop()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
