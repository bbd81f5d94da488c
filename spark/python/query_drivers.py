"""Starts the drivers of query_job.py, on stock Spark and under Gavel."""

import importlib.metadata
import json
import re
import shutil
import signal
from dataclasses import asdict, dataclass
from pathlib import Path

import rig
import rows
import tpc

JOB = Path(__file__).with_name("query_job.py")


@dataclass
class Drivers:
    here: rig.Rig
    master: str
    scale: float
    keep: Path | None

    @property
    def out(self) -> Path:
        return self.here.directory / "out"

    @property
    def shuffles(self) -> Path:
        return self.here.directory / "shuffles"

    @property
    def stock(self) -> Path:
        """The cache of stock results. Its name has the master, since the number of tasks depends on its cores."""
        master = "-".join(re.findall(r"\w+", self.master))
        return tpc.CACHE / f"scale-{self.scale:g}" / f"stock-{importlib.metadata.version('pyspark')}-{master}"

    def run_stock(self, queries: list[tpc.Query]) -> None:
        """Caches the rows and the number of tasks of each query that has none yet."""
        missing = [query for query in queries if not (self.stock / f"{query.name}.tasks").exists()]
        if not missing:
            return
        print(f"Running {len(missing)} queries on stock Spark.", flush=True)
        for query in missing:
            shutil.rmtree(self.stock / query.name, ignore_errors=True)
        driver = self.run(f"stock-{missing[0].name}", missing, "watch", {}, stock=True)
        tasks = driver.find(r"interrupt: (\S+) finished a task")
        for name in driver.find(r"job: (\S+) wrote"):
            (self.stock / f"{name}.tasks").write_text(str(tasks.count(name)))
        if failed := driver.find(r"job: \S+ failed\n(?s:.{,2000})"):
            raise SystemExit("\n".join(["On stock Spark:", *failed]))

    def stock_tasks(self, query: tpc.Query) -> int:
        return int((self.stock / f"{query.name}.tasks").read_text())

    def stock_rows(self, query: tpc.Query) -> list[rows.Row]:
        return rows.read(self.stock / query.name)

    def run(
        self, name: str, queries: list[tpc.Query], action: str, points: dict[str, int], stock: bool = False
    ) -> rig.Process:
        """Runs a driver to its end. The action and the points are those of interrupt.py."""
        job, out = (None, self.stock) if stock else (name, self.out)
        # A killed driver leaves its temporary files, which over a whole run would fill a disk.
        scratch = self.here.directory / "scratch"
        scratch.mkdir()
        (scratch / "queries.json").write_text(json.dumps([asdict(query) for query in queries]))
        options = rig.conf(
            {
                "spark.sql.shuffle.partitions": 200,  # Spark's default, in place of the rig's.
                "spark.driver.memory": "3g",
                "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={scratch}",
                "spark.local.dir": scratch,
                # No query calls a user's function, so shipping a file must not keep one from resuming.
                "spark.files": JOB,
                "spark.gavel.shuffleDir": self.shuffles,
                "spark.gavel.ttl": "2s",
            }
        )
        arguments = (action, json.dumps(points), JOB, scratch / "queries.json", out)
        with self.here.submit(self.master, job, *arguments, script=rig.INTERRUPT, options=options) as driver:
            try:
                driver.expect_exit(0 if action == "watch" else -signal.SIGKILL)
            finally:
                if self.keep:
                    self.keep.mkdir(parents=True, exist_ok=True)
                    shutil.copy(driver.log, self.keep / f"{name}.log")
        shutil.rmtree(scratch)
        return driver
