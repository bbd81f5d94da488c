"""Reads results without Spark, and compares them as multisets."""

import math
from collections import Counter
from pathlib import Path

import duckdb

Row = tuple[object, ...]


def read(directory: Path) -> list[Row]:
    """Returns the rows in the order of the partitions."""
    return [row for file in sorted(directory.glob("*.parquet")) for row in duckdb.read_parquet(str(file)).fetchall()]


def close(a: object, b: object) -> bool:
    """Compares floats with a tolerance, since a floating-point sum depends on the order of its terms."""
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    return a == b


def contains(whole: list[Row], part: list[Row]) -> bool:
    spare = list((Counter(whole) - Counter(part)).elements())
    for row in (Counter(part) - Counter(whole)).elements():
        partner = next((other for other in spare if len(row) == len(other) and all(map(close, row, other))), None)
        if partner is None:
            return False
        spare.remove(partner)
    return True


def same(a: list[Row], b: list[Row]) -> bool:
    return len(a) == len(b) and contains(a, b)


def is_top(found: list[Row], limit: int, up: list[Row], down: list[Row]) -> bool:
    """Whether ORDER BY ... LIMIT may give these rows: all that sort before the tie at the cut, and the rest from it.

    Up and down are the whole result, with its ties broken in opposite ways. So their first n rows are the same just
    where n splits no tie between different rows. That finds the tie without the sort keys, which a result may lack.
    """
    cut = min(limit, len(up))
    start = next(n for n in range(cut, -1, -1) if same(up[:n], down[:n]))
    end = next((n for n in range(cut, len(up) + 1) if same(up[:n], down[:n])), cut)
    return len(found) == cut and contains(found, up[:start]) and contains(up[:end], found)
