"""Times writes under Gavel beside stock Spark, with two executor JVMs. Run it on a quiet machine."""

import argparse
import shutil
import statistics
import time

import rig

MASTER = "local-cluster[2,1,1024]"


def overhead(here: rig.Rig, partitions: int, pairs: int) -> None:
    """Each application writes twice, and the first write warms it up. The two sides take turns to go first."""
    rows_each = 10_000
    ratios = []
    for pair in range(pairs):
        seconds = {}
        for job in [None, f"overhead-{pair}"][:: 1 if pair % 2 == 0 else -1]:
            out = here.directory / "out"
            with here.submit(MASTER, job, "append", partitions, rows_each, 1, out / "warm", out / "timed") as driver:
                driver.expect_rows(partitions * rows_each)
                seconds[bool(job)] = float(driver.find(r"wrote in (\S+) s")[-1])
            shutil.rmtree(out)
        ratios.append(seconds[True] / seconds[False])
        print(f"  stock {seconds[False]:.1f} s, Gavel {seconds[True]:.1f} s", flush=True)
    print(
        f"Undisturbed write of {partitions} partitions: {statistics.median(ratios):.3f} times stock "
        f"(from {min(ratios):.3f} to {max(ratios):.3f}; the aim is at most 1.05)",
        flush=True,
    )


def rerun(here: rig.Rig, partitions: int, rows_each: int) -> None:
    """Times run from spark-submit to the end of the write, so they include starting Spark and waiting for the lease."""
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
        driver.until(lambda: here.committed("rerun") >= 0.9 * partitions)
    kept = here.committed("rerun")
    gavel = timed("rerun")
    print(f"  stock {stock:.1f} s, Gavel {gavel:.1f} s")
    print(f"Rerun after a kill at {kept} of {partitions}: {gavel / stock:.3f} times stock (the aim is at most 0.25)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="only check that it runs; the figures mean nothing")
    smoke = parser.parse_args().smoke
    with rig.start() as here:
        overhead(here, partitions=10 if smoke else 1000, pairs=1 if smoke else 3)
        rerun(here, partitions=20 if smoke else 200, rows_each=10_000 if smoke else 80_000)


if __name__ == "__main__":
    main()
