"""Runs Gavel and job.py on loopback, for the other programs here. run.sh builds what this needs."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

LIMIT_SECONDS = 1800
JOB = Path(__file__).with_name("job.py")


@dataclass
class Process:
    popen: "subprocess.Popen[bytes]"
    log: Path

    def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + LIMIT_SECONDS
        while True:
            ended = self.popen.poll() is not None
            if condition():
                return
            if ended or time.monotonic() > deadline:
                raise SystemExit(f"{self.popen.args!r} ended or hung:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.1)

    def find(self, pattern: str) -> list[str]:
        return re.findall(pattern, self.log.read_text())

    def expect_rows(self, count: int) -> None:
        self.until(lambda: self.popen.poll() == 0)
        if not self.find(f"has {count} rows, with {count} ids"):
            raise SystemExit(f"expected {count} rows: {self.find('job: .*')}")


@contextlib.contextmanager
def run(command: list[str], directory: Path) -> Iterator[Process]:
    """Leaving the block is kill -9 for the command and all that it started."""
    loopback = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
    with tempfile.NamedTemporaryFile(dir=directory, suffix=".log", delete=False) as log:
        popen = subprocess.Popen(
            command, cwd=directory, env=os.environ | loopback, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield Process(popen, Path(log.name))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(popen.pid, signal.SIGKILL)
        popen.wait()


@dataclass
class Rig:
    directory: Path
    servers: list[str]

    def submit(
        self, master: str, job: str | None, *arguments: object, script: Path | str = JOB, options: Sequence[str] = ()
    ) -> contextlib.AbstractContextManager[Process]:
        """Runs a script under that Gavel job, or on stock Spark."""
        command = ["spark-submit", "--master", master, "--conf", "spark.ui.enabled=false"]
        command += ["--conf", f"spark.local.dir={self.directory}", "--conf", "spark.sql.shuffle.partitions=4"]
        if job:
            command += ["--jars", os.environ["GAVEL_SPARK_JAR"]]
            command += ["--conf", "spark.plugins=gavel.spark.GavelPlugin"]
            command += ["--conf", f"spark.gavel.servers={','.join(self.servers)}"]
            command += ["--conf", f"spark.gavel.job={job}"]
        return run([*command, *options, str(script), *map(str, arguments)], self.directory)

    def committed(self, job: str) -> int:
        request = urllib.request.Request(
            f"http://{self.servers[0]}/gavel.v1.CoordinatorService/GetJob",
            json.dumps({"job": job}).encode(),
            {"Content-Type": "application/json"},
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as reply:
                return int(json.load(reply)["committed"])
        except urllib.error.HTTPError:  # The job has not started, or there is no leader yet.
            return 0


@contextlib.contextmanager
def start() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="gavel-spark-") as name:
        command = ["gavel", "dev", "--bind", f"127.0.0.1:{random.randrange(10_000, 11_900)}", "--data-dir", "gavel"]
        with run(command, Path(name)) as gavel:
            pattern = r"127\.0\.0\.1:\d+,127\.0\.0\.1:\d+,127\.0\.0\.1:\d+"
            gavel.until(lambda: gavel.find(pattern))
            yield Rig(Path(name), gavel.find(pattern)[0].split(","))
