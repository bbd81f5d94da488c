"""Checks which Python functions resume: each case fails a write halfway, edits something or not, and submits again."""

from pathlib import Path

import rig

JOB = """
import sys
from pathlib import Path
from pyspark.sql import SparkSession, functions as F
import helper

def inline(n):
    return n + {inline}

def imported(n):
    return helper.plus(n)

def late(n):
    import helper as found
    return found.plus(n)

def guarded(function):
    def run(n):
        if n >= 50 and Path("broken").exists():
            raise ValueError("stopped halfway")
        return function(n)
    return F.udf(run, "long")

spark = SparkSession.builder.getOrCreate()
spark.sparkContext.setLogLevel("WARN")
for name, function in dict(same=lambda n: n + 1, inline=inline, imported=imported, late=late).items():
    try:
        spark.range(0, 100, 1, 4).select("id", guarded(function)("id").alias("x")).write.json(name)
        steps = spark.read.json(name).selectExpr("x - id").distinct().collect()
        print("job:", name, "adds", *sorted(row[0] for row in steps), flush=True)
    except Exception as error:
        print("job:", name, "fails", "stopped halfway" in str(error), flush=True)
spark.stop()
"""


def submit(here: rig.Rig, step: int) -> rig.Process:
    script = here.directory / "application.py"
    script.write_text(JOB.format(inline=step))
    (here.directory / "helper.py").write_text(f"def plus(n):\n    return n + {step}\n")
    with here.submit("local[1]", "functions", script=script) as driver:
        driver.until(lambda: driver.popen.poll() == 0)
    return driver


def expect(driver: rig.Process, pattern: str, wanted: list[str]) -> None:
    if driver.find(pattern) != wanted:
        raise SystemExit("\n".join([f"wanted {wanted} from {pattern}, in:", *driver.find("job: .*|Gavel .*")]))


def main() -> None:
    with rig.start() as here:
        broken: Path = here.directory / "broken"
        broken.touch()
        expect(submit(here, 1), r"job: (\w+) fails True", ["same", "inline", "imported", "late"])
        broken.unlink()
        second = submit(here, 20)
        expect(second, r"job: (.*)", ["same adds 1", "inline adds 20", "imported adds 20", "late adds 20"])
        expect(second, r"Gavel resumes the write to \S+/(\w+):", ["same"])
        expect(second, r"Gavel recomputes all of \S+/(\w+):.*the module helper", ["imported", "late"])
    print("Only the function that had not changed resumed.")


if __name__ == "__main__":
    main()
