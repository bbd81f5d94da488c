"""Times shuffle_job.py with spark.gavel.shuffleDir beside stock Spark, with two executor JVMs."""

import itertools
import json
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pairs
import rig
import rows

MASTER = "local-cluster[2,1,1024]"
JOB = Path(__file__).with_name("shuffle_job.py")
ORDERS, SMOKE_ORDERS = 4_000_000, 40_000


@dataclass
class Task:
    seconds: float
    commits: bool
    """Whether it is a map or write task, which are those that interrupt.py counts."""


def settings(here: rig.Rig) -> list[str]:
    return rig.conf(
        {
            "spark.gavel.shuffleDir": here.directory / "shuffles",
            "spark.sql.shuffle.partitions": 64,
            # Scaled down with the data. Otherwise a stage has two tasks, and no point is near 90%.
            "spark.sql.adaptive.advisoryPartitionSizeInBytes": "8m",
        }
    )


def overhead(here: rig.Rig, smoke: bool) -> None:
    """Each application first warms up on a smaller write."""
    orders = SMOKE_ORDERS if smoke else ORDERS
    out = here.directory / "out"
    results = set()

    def timed(job: str | None) -> float:
        arguments = (orders // 4, out / "warm", orders, out / "timed")
        with here.submit(MASTER, job, *arguments, script=JOB, options=settings(here)) as driver:
            driver.expect_exit()
        if job and not any("/shuffle-" in stage["stage"] for stage in here.stages(job)):
            print("  Gavel saved no shuffle, so this is not the cost of saving one.")
        results.add(hash(tuple(rows.read(out / "timed"))))
        shutil.rmtree(out)
        return float(driver.find(r"wrote in (\S+) s")[-1])

    ratio = pairs.compare(timed, "shuffle-overhead", count=1 if smoke else 3, aim=1.10)
    if len(results) > 1:
        raise SystemExit("The runs' rows differ.")
    print(f"Undisturbed join, aggregate and sort of {3 * orders} rows: {ratio}", flush=True)


def rerun(here: rig.Rig, smoke: bool) -> None:
    """Compares task time, which leaves out starting Spark and waiting for the lease. Both runs start cold."""
    orders = SMOKE_ORDERS if smoke else ORDERS
    job, expected, out = "shuffle-rerun", here.directory / "stock", here.directory / "out"

    _, full = logged_run(here, None, orders, expected)
    done = list(itertools.accumulate(task.seconds for task in full))
    # Do not stop at the last task, since it ends the write.
    shares = [seconds / done[-1] for seconds, task in zip(done, full, strict=True) if task.commits][:-1]
    share = min(shares, key=lambda share: abs(share - 0.9))
    arguments = ("kill", json.dumps({"totals": shares.index(share) + 1}), JOB, orders, out)
    with here.submit(MASTER, job, *arguments, script=rig.INTERRUPT, options=settings(here)) as killed:
        killed.expect_exit(-signal.SIGKILL)
    committed = here.committed_at_rest(job)
    if here.sealed(job):
        raise SystemExit("The write finished before the kill.")

    driver, again = logged_run(here, job, orders, out)
    # Compare in order, since ranges that moved between the drivers could leave each row there once, but unsorted.
    if rows.read(out) != rows.read(expected):
        raise SystemExit("The rerun's rows differ from stock Spark's.")
    seconds = sum(task.seconds for task in again)
    print(f"  committed {committed}, kept {driver.kept(out)}", *killed.obstacles(out), sep="; ")
    print(f"  stock {done[-1]:.1f} s in {len(full)} tasks, Gavel {seconds:.1f} s in {len(again)}")
    print(
        f"Rerun of a shuffle after a kill at {share:.0%} of its task time: {seconds / done[-1]:.3f} times stock's "
        "task time (the aim is at most 0.15)",
        flush=True,
    )


def logged_run(here: rig.Rig, job: str | None, orders: int, out: Path) -> tuple[rig.Process, list[Task]]:
    """Gives the tasks in Spark's event log, in the order in which they ended."""
    events = out.with_suffix(".events")
    events.mkdir()
    log = {"enabled": "true", "dir": events, "compress": "false", "rolling.enabled": "false"}
    options = settings(here) + rig.conf({f"spark.eventLog.{key}": value for key, value in log.items()})
    with here.submit(MASTER, job, orders, out, script=JOB, options=options) as driver:
        driver.expect_exit()
    (file,) = events.glob("app-*")
    return driver, [
        Task(
            (event["Task Info"]["Finish Time"] - event["Task Info"]["Launch Time"]) / 1000,
            event["Task Type"] == "ShuffleMapTask" or event["Task Metrics"]["Output Metrics"]["Bytes Written"] > 0,
        )
        for event in map(json.loads, file.read_text().splitlines())
        if event["Event"] == "SparkListenerTaskEnd"
    ]
