"""Runs every application of cases.py, kills the driver, and submits them again: resubmission.py [CASE...]"""

import sys
from pathlib import Path

import rig

CASES = Path(__file__).with_name("cases.py")


def main(names: list[str]) -> None:
    with rig.start() as here:
        saved = rig.conf({"spark.gavel.shuffleDir": here.directory / "shuffles"})
        with here.submit("local[2]", "cases", "first", *names, script=CASES, options=saved) as first:
            first.until(lambda: first.find("ready to be killed"))
        with here.submit("local[2]", "cases", "again", *names, script=CASES, options=saved) as second:
            second.until(lambda: second.popen.poll() == 0)
        started, passed = first.find(r"case: (\w+) starts"), second.find(r"case: (\w+) passed")
        failed = [name for name in names or started if name not in passed or not first.find(f"case: {name} died")]
        for name in failed:
            for driver in (first, second):
                print(*driver.find(rf"(?s)case: {name} starts.*?(?=case: \w+ starts|\Z)"), sep="\n")
        print(f"{len(started) - len(failed)} passed, {len(failed)} failed", *failed, sep="\n")
        if failed or not started:
            raise SystemExit(1)


if __name__ == "__main__":
    main(sys.argv[1:])
