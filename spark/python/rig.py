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
from http import HTTPStatus
from pathlib import Path
from typing import Any

LIMIT_SECONDS = 3600
ELECTION_SECONDS = 30
JOB = Path(__file__).with_name("job.py")
INTERRUPT = Path(__file__).with_name("interrupt.py")


@dataclass(frozen=True)
class Tasks:
    maps: int = 0
    writes: int = 0

    def __str__(self) -> str:
        return f"{self.maps} map and {self.writes} write tasks"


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

    def expect_exit(self, code: int = 0) -> None:
        self.until(lambda: self.popen.poll() == code)

    def kept(self, output: Path) -> Tasks:
        """What this driver says that it kept of an interrupted write."""
        line = re.search(
            rf"Gavel resumes the write to \S*{re.escape(str(output))}: (\d+) of \d+ partitions are already committed"
            r"(?:, and (\d+) of \d+ map tasks were kept)?",
            self.log.read_text(),
        )
        return Tasks(maps=int(line[2] or 0), writes=int(line[1])) if line else Tasks()

    def obstacles(self, output: Path) -> list[str]:
        words = "Gavel (?:could not resume (?:all of )?the write to|recomputes all of)"
        return self.find(rf"{words} \S*{re.escape(str(output))}(?: if it were interrupted)?: (.*)")

    def expect_rows(self, count: int) -> None:
        self.expect_exit()
        if not self.find(f"has {count} rows, with {count} ids"):
            raise SystemExit(f"expected {count} rows: {self.find('job: .*')}")


@contextlib.contextmanager
def run(command: list[str], directory: Path) -> Iterator[Process]:
    """Leaving the block sends kill -9 to the command and all that it started."""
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


def conf(settings: dict[str, object]) -> list[str]:
    """Options for Rig.submit, which override its own."""
    return [f"--conf={key}={value}" for key, value in settings.items()]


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

    def stages(self, job: str) -> Iterator[dict[str, Any]]:
        """Yields the job's stages. A job that has not started has none."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + ELECTION_SECONDS
        token = ""
        while True:
            request = urllib.request.Request(
                f"http://{self.servers[0]}/gavel.v1.CoordinatorService/ListStages",
                json.dumps({"job": job, "pageToken": token}).encode(),
                {"Content-Type": "application/json"},
            )
            try:
                with opener.open(request, timeout=10) as reply:
                    page = json.load(reply)
            except urllib.error.HTTPError as error:
                if error.code == HTTPStatus.NOT_FOUND:
                    return
                if error.code != HTTPStatus.SERVICE_UNAVAILABLE or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
                continue
            yield from page["stages"]
            if not (token := page["nextPageToken"]):
                return

    def committed(self, job: str) -> Tasks:
        """Leaves out the stages write-N/notes-M, whose slots are not tasks."""
        counts = [(stage["stage"], stage["committed"]) for stage in self.stages(job)]
        return Tasks(
            maps=sum(count for name, count in counts if "/shuffle-" in name),
            writes=sum(count for name, count in counts if "/" not in name),
        )

    def committed_at_rest(self, job: str) -> Tasks:
        """Waits until the counts stop changing, since a commit from a killed task may still be on its way."""
        before = None
        while (now := self.committed(job)) != before:
            before = now
            time.sleep(0.5)
        return now

    def sealed(self, job: str) -> bool:
        """Whether a write has got as far as its publish, and so has no task left to run."""
        states = {stage["state"] for stage in self.stages(job) if "/" not in stage["stage"]}
        return bool(states & {"STAGE_STATE_SEALED", "STAGE_STATE_PUBLISHED"})


@contextlib.contextmanager
def start() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="gavel-spark-") as name:
        command = ["gavel", "dev", "--bind", f"127.0.0.1:{random.randrange(10_000, 11_900)}", "--data-dir", "gavel"]
        with run(command, Path(name)) as gavel:
            pattern = r"127\.0\.0\.1:\d+,127\.0\.0\.1:\d+,127\.0\.0\.1:\d+"
            gavel.until(lambda: gavel.find(pattern))
            yield Rig(Path(name), gavel.find(pattern)[0].split(","))
