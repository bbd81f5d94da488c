"""Times writes to S3 under Gavel beside S3A's magic committer, with a delay on each request."""

import json
import os
import statistics
import subprocess
import time
import uuid
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import rig
import s3

# Tasks mostly wait for S3, so each executor has more slots than the machine has cores.
MASTER = "local-cluster[2,4,1024]"
JOB = Path(__file__).with_name("s3_job.py")
DELAY_MILLIS = 20


class Seconds(NamedTuple):
    whole: float
    publish: float

    def __str__(self) -> str:
        return f"{self.whole:.1f} s, of which {self.publish:.2f} s after the tasks"


def measure(here: rig.Rig, smoke: bool) -> None:
    files = 10 if smoke else 1000
    with s3.start(here.directory) as server:
        server.control("PUT", "settings", {"delayMs": DELAY_MILLIS})
        magic: list[Seconds] = []
        gavel: list[Seconds] = []
        # The sides take turns to go first, so that drift cancels out.
        for with_gavel in [False, True, True, False, False, True][: 2 if smoke else None]:
            (gavel if with_gavel else magic).append(spark_write(here, server, files, with_gavel))
        print(f"Spark's publish of {files} files: {ratio(gavel, magic, 'publish')} the magic committer's (aim: 1.00)")
        print(f"Its whole write: {ratio(gavel, magic, 'whole')} the magic committer's (aim: 1.05)")
        run = gavel_run(here, server, files)
        print(f"The publish of gavel run: {ratio([run], magic, 'publish')} the magic committer's (aim: 1.00)")
        for name, few, many in (
            ("Spark", gavel, spark_write(here, server, 10 * files, True)),
            ("gavel run", [run], gavel_run(here, server, 10 * files)),
        ):
            publish, whole = ratio([many], few, "publish"), ratio([many], few, "whole")
            print(f"{name} with ten times the files: its publish {publish} as long, and in all {whole} (aim: 10)")


def ratio(these: list[Seconds], those: list[Seconds], part: str) -> str:
    this, that = (statistics.median(getattr(one, part) for one in side) for side in (these, those))
    return f"{this / that:.2f} times"


def spark_write(here: rig.Rig, server: s3.Server, files: int, with_gavel: bool) -> Seconds:
    name = str(uuid.uuid4())
    options = rig.conf(server.spark_settings() | ({} if with_gavel else dict(s3.MAGIC_COMMITTER)))
    server.control("DELETE", "counts")
    output = f"s3a://{server.bucket}/{name}/out"
    with here.submit(MASTER, name if with_gavel else None, files, output, script=JOB, options=options) as driver:
        driver.expect_exit()
        if not driver.find(f"the output has {files} files") or driver.find("Gavel does not cover"):
            raise SystemExit(f"the write went wrong: {driver.find('job: .*|Gavel .*')}")
        seconds = Seconds(float(driver.find(r"wrote in (\S+) s")[0]), float(driver.find(r"of which (\S+) s")[0]))
    return report(server, f"{'Gavel' if with_gavel else 'magic committer'}, {files} files", seconds)


def gavel_run(here: rig.Rig, server: s3.Server, files: int) -> Seconds:
    name = str(uuid.uuid4())
    (here.directory / "input").write_text("a row\n")
    command = ["gavel", "run", "--out", f"s3://{server.bucket}/{name}", "--servers", ",".join(here.servers)]
    command += ["--work-dir", name, "--parallel", "8", "--log-level", "debug", "--log-format", "json"]
    server.control("DELETE", "counts")
    start = time.time()
    ended = subprocess.run(
        [*command, *["input"] * files, "--", "cat"],
        cwd=here.directory,
        env=os.environ | server.variables(),
        capture_output=True,
        text=True,
        check=True,
    )
    end = time.time()
    log = [json.loads(line) for line in ended.stderr.splitlines() if line.startswith("{")]
    last_commit = max(datetime.fromisoformat(line["@timestamp"]) for line in log if line["@message"] == "committed")
    return report(server, f"gavel run, {files} files", Seconds(end - start, end - last_commit.timestamp()))


def report(server: s3.Server, what: str, seconds: Seconds) -> Seconds:
    requests = server.control("GET", "counts")["operations"]
    if requests.keys() & {"CopyObject", "UploadPartCopy"} or server.control("GET", "uploads"):
        raise SystemExit(f"{what}: a file was copied, or an upload is left: {requests}")
    print(f"  {what}: {seconds}; {sum(requests.values())} requests", flush=True)
    return seconds
