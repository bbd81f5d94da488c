"""Kills a PySpark job in the middle of an append, and submits it again, twice."""

import rig

PARTITIONS, ROWS_EACH, HASHES = 24, 20_000, 20


def main() -> None:
    with rig.start() as here:
        job = ("local[2]", "example", "append", PARTITIONS, ROWS_EACH, HASHES, here.directory / "out")

        print(f"Appending {PARTITIONS * ROWS_EACH} rows in {PARTITIONS} partitions.", flush=True)
        with here.submit(*job) as driver:
            driver.until(lambda: here.committed("example").writes >= PARTITIONS // 2)
        print(f"Killed the driver with {here.committed('example').writes} committed.", flush=True)

        for title in ("Submitting it again.", "And again, now that it has finished."):
            print(title, flush=True)
            with here.submit(*job) as driver:
                driver.expect_rows(PARTITIONS * ROWS_EACH)
                for line in driver.find("Gavel (?:resumes|skips|recomputes).*|job: the output.*"):
                    print("   ", line, flush=True)


if __name__ == "__main__":
    main()
