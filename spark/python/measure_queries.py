"""Kills the write of each TPC-H and TPC-DS query at a random point, resumes it, and checks its rows and its work."""

import argparse
import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import rig
import rows
import tpc
from query_drivers import Drivers


class Rows(Enum):
    SAME = "rows match"
    TIED = "rows match but for a tie at the limit"
    DIFFERENT = "ROWS DIFFER"
    FAILED = "THE WRITE FAILED"


class Work(Enum):
    KEPT = "redid no committed task"
    REDONE = "redid committed tasks"
    EARLY = "nothing had committed"
    LATE = "the write had already finished"


@dataclass
class Interrupted:
    """A query as its first driver left it."""

    query: tpc.Query
    driver: rig.Process
    committed: rig.Tasks
    sealed: bool


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("options of queries")
    group.add_argument("--scale", type=float, help="the TPC scale factor; by default 1")
    group.add_argument("--only", type=names, metavar="NAMES", help="such as q1,ds-q14a; q1 is TPC-H's")
    group.add_argument("--sample", type=int, metavar="N", help="run N queries, chosen by the seed")
    group.add_argument("--seed", type=int, default=1, help="chooses the sample and the points; by default 1")
    group.add_argument("--master", default="local[2]", help="by default local[2]")
    group.add_argument("--keep", type=Path, metavar="DIR", help="keep the drivers' logs there")
    group.add_argument(
        "--together", action="store_true", help="quicker: one driver cancels every query, and another finishes them"
    )


def names(text: str) -> list[str]:
    chosen = list(dict.fromkeys(text.split(",")))
    if unknown := set(chosen) - set(tpc.texts()):
        raise argparse.ArgumentTypeError(f"no such query: {', '.join(sorted(unknown))}")
    return chosen


def choose(options: argparse.Namespace, scale: float) -> list[tpc.Query]:
    texts = tpc.texts()
    chosen = options.only or (["q3", "ds-q3"] if options.smoke else list(texts))
    if options.sample is not None:
        if not 0 < options.sample <= len(chosen):
            raise SystemExit(f"--sample must be from 1 to {len(chosen)}")
        chosen = sorted(random.Random(options.seed).sample(chosen, options.sample), key=chosen.index)
    return [tpc.query(name, texts[name], scale) for name in chosen]


def measure(here: rig.Rig, options: argparse.Namespace) -> None:
    drivers = Drivers(here, options.master, options.scale or (0.01 if options.smoke else 1), options.keep)
    queries = choose(options, drivers.scale)
    drivers.run_stock(queries)
    # Seeded by name, so that --only repeats a point of a whole run.
    points = {
        query.name: random.Random(f"{options.seed}/{query.name}").randint(1, max(1, drivers.stock_tasks(query) - 1))
        for query in queries
    }
    outcomes: dict[str, tuple[Rows, Work]] = {}
    for first, second in (together if options.together else chained)(drivers, queries, points):
        name = first.query.name
        kept = second.kept(drivers.out / name)
        result, work = outcomes[name] = judge_rows(drivers, first, second), judge_work(first, kept)
        print(
            f"{name:8} stopped at task {points[name]} of {drivers.stock_tasks(first.query)}",
            f"committed {first.committed}, kept {kept.maps} and {kept.writes}",
            work.value,
            result.value,
            *dict.fromkeys(first.driver.obstacles(drivers.out / name) + second.obstacles(drivers.out / name)),
            sep="; ",
            flush=True,
        )
    if left := sum(file.is_file() for file in drivers.shuffles.rglob("*")):
        print(f"files left in the shuffle directory: {left}")
    summarize(outcomes)


def chained(
    drivers: Drivers, queries: list[tpc.Query], points: dict[str, int]
) -> Iterator[tuple[Interrupted, rig.Process]]:
    """Each driver finishes one query and is killed in the next, which halves the number of JVMs."""
    first = None
    for query in queries:
        todo = [first.query, query] if first else [query]
        driver = drivers.run(f"killed-in-{query.name}", todo, "kill", {query.name: points[query.name]})
        if first:
            yield first, driver
        first = interrupted(drivers.here, query, driver)
    if first:
        yield first, drivers.run("last", [first.query], "watch", {})


def together(
    drivers: Drivers, queries: list[tpc.Query], points: dict[str, int]
) -> Iterator[tuple[Interrupted, rig.Process]]:
    driver = drivers.run("first", queries, "cancel", points)
    firsts = [interrupted(drivers.here, query, driver) for query in queries]
    driver = drivers.run("last", queries, "watch", {})
    for first in firsts:
        yield first, driver


def interrupted(here: rig.Rig, query: tpc.Query, driver: rig.Process) -> Interrupted:
    return Interrupted(query, driver, here.committed_at_rest(query.name), here.sealed(query.name))


def judge_work(first: Interrupted, kept: rig.Tasks) -> Work:
    if first.sealed:
        return Work.LATE
    if first.committed == rig.Tasks():
        return Work.EARLY
    return Work.KEPT if kept.maps >= first.committed.maps and kept.writes >= first.committed.writes else Work.REDONE


def judge_rows(drivers: Drivers, first: Interrupted, second: rig.Process) -> Rows:
    query = first.query
    failed_by_itself = first.driver.find(f"job: {query.name} failed") and not first.driver.find(
        f"interrupt: {query.name} is at its point"
    )
    if failed_by_itself or not second.find(f"job: {query.name} wrote"):
        return Rows.FAILED
    found, expected = rows.read(drivers.out / query.name), drivers.stock_rows(query)
    if rows.same(found, expected):
        return Rows.SAME
    if len(found) == len(expected) == query.limit():
        orders = [query.with_ties_broken(len(expected[0]), direction) for direction in ("asc", "desc")]
        drivers.run_stock(orders)
        if rows.is_top(found, len(expected), *map(drivers.stock_rows, orders)):
            return Rows.TIED
    return Rows.DIFFERENT


def summarize(outcomes: dict[str, tuple[Rows, Work]]) -> None:
    def having(*kinds: Rows | Work) -> list[str]:
        return [name for name, outcome in outcomes.items() if set(outcome) & set(kinds)]

    for best in (Rows.SAME, Work.KEPT):
        print(f"{best.value}: {len(having(best))} of {len(outcomes)}")
        for kind in type(best):
            if kind is not best:
                print(f"  {kind.value.lower()}: {len(having(kind))}", *having(kind))
    if having(Rows.DIFFERENT, Rows.FAILED):
        raise SystemExit(1)
