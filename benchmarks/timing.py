"""Timing rivals in one run, and printing the result as a Markdown table."""

import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path


def race(
    rivals: Mapping[str, Callable[[], object]], seconds: float = 2.0, least_rounds: int = 3
) -> dict[str, float]:
    """Each rival's median seconds. They take turns, so that a noisy machine slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for work in rivals.values():
        work()
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < least_rounds or time.perf_counter() < deadline:
        rounds += 1
        for name, work in rivals.items():
            times[name].append(once(work))
    return {name: statistics.median(values) for name, values in times.items()}


def once(work: Callable[[], object]) -> float:
    """For work so long that warming up and repeating would add nothing."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def print_header(*columns: str) -> None:
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns), flush=True)


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def resident_megabytes(measure: str) -> float:
    """Of this process, on Linux: "VmRSS" is now, and "VmHWM" at the peak."""
    return int(re.search(rf"{measure}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000
