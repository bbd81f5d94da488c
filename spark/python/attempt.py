"""The harness in which each application of cases.py runs: first until it dies, and then again."""

import contextlib
import json
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession


class Died(Exception):
    """The first attempt gets no further. The process is killed once every case has raised this."""


@dataclass
class Attempt:
    spark: SparkSession
    name: str
    again: bool

    def path(self, name: str) -> str:
        return str(Path(self.name, name).absolute())

    def table(self, name: str) -> str:
        return f"{self.name}_{name}"

    def put(self, name: str, *ids: int) -> None:
        """Writes a file of rows with an id, and a column p to partition by."""
        file = Path(self.path(name))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(json.dumps({"id": n, "p": n % 2}) + "\n" for n in ids))

    def given(self, name: str, *ids: int) -> None:
        if not self.again:
            self.put(name, *ids)

    def between(self, name: str, *ids: int) -> None:
        if self.again:
            self.put(name, *ids)

    def read(self, name: str) -> DataFrame:
        return self.spark.read.schema("id long, p long").json(self.path(name))

    def files(self, name: str) -> list[Path]:
        return sorted(file for file in Path(self.path(name)).rglob("*") if file.is_file())

    def dies(self) -> None:
        if not self.again:
            raise Died

    @contextlib.contextmanager
    def setting(self, key: str, value: str) -> Iterator[None]:
        self.spark.conf.set(key, value)
        try:
            yield
        finally:
            self.spark.conf.unset(key)

    @contextlib.contextmanager
    def stops(self, *words: str) -> Iterator[None]:
        """In the second attempt the block must fail with these words, and change no file."""
        if not self.again:
            yield
            return
        before = self.files("")
        try:
            yield
        except Exception as error:
            expect([word for word in words if word not in str(error)], [], str(error)[:1000])
            expect(self.files(""), before)
        else:
            raise AssertionError("it did not stop")

    @contextlib.contextmanager
    def runs_no_job(self) -> Iterator[None]:
        """In the second attempt the block must start no Spark job."""
        scheduler = self.spark.sparkContext._jsc.sc().dagScheduler()
        before = scheduler.numTotalJobs()
        yield
        if self.again:
            expect(scheduler.numTotalJobs(), before, "jobs")


def ids(rows: DataFrame, column: str = "id") -> list[object]:
    return sorted(row[column] for row in rows.collect())


def expect(found: object, right: object, about: str = "") -> None:
    if found != right:
        raise AssertionError(f"found {found!r}, not {right!r} {about}")


def run(cases: list[Callable[[Attempt], None]]) -> None:
    again, names = sys.argv[1] == "again", sys.argv[2:]
    spark = SparkSession.builder.enableHiveSupport().getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    for case in cases:
        if names and case.__name__ not in names:
            continue
        print("case:", case.__name__, "starts", flush=True)
        try:
            case(Attempt(spark, case.__name__, again))
            print("case:", case.__name__, "passed", flush=True)
        except Died:
            print("case:", case.__name__, "died", flush=True)
        except Exception:
            print(traceback.format_exc()[:4000], flush=True)
    if not again:
        print("ready to be killed", flush=True)
        signal.pause()
    spark.stop()
