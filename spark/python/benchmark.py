"""Measures Gavel beside stock Spark. Run it on a quiet machine."""

import argparse
from collections.abc import Callable

import measure_queries
import measure_s3
import measure_shuffles
import measure_writes
import rig


def main() -> None:
    measures: dict[str, Callable[[rig.Rig], None]] = {
        "overhead": lambda here: measure_writes.overhead(here, options.smoke),
        "rerun": lambda here: measure_writes.rerun(here, options.smoke),
        "shuffle-overhead": lambda here: measure_shuffles.overhead(here, options.smoke),
        "shuffle-rerun": lambda here: measure_shuffles.rerun(here, options.smoke),
        "queries": lambda here: measure_queries.measure(here, options),
        "s3": lambda here: measure_s3.measure(here, options.smoke),
    }
    parser = argparse.ArgumentParser(prog="run.sh benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MEASURE", help=f"any of {', '.join(measures)}; by default all")
    parser.add_argument("--smoke", action="store_true", help="only check that it runs; the figures mean nothing")
    measure_queries.add_options(parser)
    options: argparse.Namespace = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in measures]:
        parser.error(f"no such measure: {', '.join(unknown)}")
    for name in options.names or measures:
        with rig.start() as here:
            measures[name](here)


if __name__ == "__main__":
    main()
