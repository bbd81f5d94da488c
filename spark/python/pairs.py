"""Compares a time under Gavel with stock Spark's."""

import statistics
from collections.abc import Callable


def compare(timed: Callable[[str | None], float], name: str, count: int, aim: float) -> str:
    """Calls timed with a Gavel job, or None for stock. The sides take turns to go first, so that drift cancels out."""
    ratios = []
    for pair in range(count):
        jobs = [None, f"{name}-{pair}"][:: 1 if pair % 2 == 0 else -1]
        seconds = {bool(job): timed(job) for job in jobs}
        ratios.append(seconds[True] / seconds[False])
        print(f"  stock {seconds[False]:.1f} s, Gavel {seconds[True]:.1f} s", flush=True)
    return (
        f"{statistics.median(ratios):.3f} times stock "
        f"(from {min(ratios):.3f} to {max(ratios):.3f}; the aim is at most {aim:.2f})"
    )
