"""Times a write without a shuffle under Gavel beside stock Spark, with two executor JVMs."""

import shutil
import time

import pairs
import rig

MASTER = "local-cluster[2,1,1024]"


def overhead(here: rig.Rig, smoke: bool) -> None:
    """Each application writes twice, and the first write warms it up."""
    partitions, rows_each = 10 if smoke else 1000, 10_000
    out = here.directory / "overhead"

    def timed(job: str | None) -> float:
        with here.submit(MASTER, job, "append", partitions, rows_each, 1, out / "warm", out / "timed") as driver:
            driver.expect_rows(partitions * rows_each)
        shutil.rmtree(out)
        return float(driver.find(r"wrote in (\S+) s")[-1])

    ratio = pairs.compare(timed, "overhead", count=1 if smoke else 3, aim=1.05)
    print(f"Undisturbed write of {partitions} partitions: {ratio}", flush=True)


def rerun(here: rig.Rig, smoke: bool) -> None:
    """Times run from spark-submit to the end of the write, so they include starting Spark and waiting for the lease."""
    partitions, rows_each = (20, 10_000) if smoke else (200, 80_000)
    arguments = ("overwrite", partitions, rows_each, 40)

    def timed(job: str | None) -> float:
        start = time.monotonic()
        with here.submit(MASTER, job, *arguments, here.directory / (job or "stock")) as driver:
            driver.until(lambda: driver.find("wrote in"))
            seconds = time.monotonic() - start
            driver.expect_rows(partitions * rows_each)
        return seconds

    # Stock Spark keeps nothing of a killed overwrite, so its rerun is a whole run.
    stock = timed(None)
    with here.submit(MASTER, "rerun", *arguments, here.directory / "rerun") as driver:
        driver.until(lambda: here.committed("rerun").writes >= 0.9 * partitions)
    kept = here.committed("rerun").writes
    gavel = timed("rerun")
    print(f"  stock {stock:.1f} s, Gavel {gavel:.1f} s")
    print(f"Rerun after a kill at {kept} of {partitions}: {gavel / stock:.3f} times stock (the aim is at most 0.25)")
