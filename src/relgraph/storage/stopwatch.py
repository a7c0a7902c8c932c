"""The time that a job spent on its inputs, which its artifact records for the cost table."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        """For each kind of work, its seconds and its number of inputs."""

    @contextmanager
    def __call__(self, work: str, n_inputs: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if n_inputs:  # an empty batch only warms up
            self.add({work: [time.perf_counter() - start, n_inputs]})

    def add(self, totals: dict[str, list[float]]) -> None:
        for work, (seconds, n_inputs) in totals.items():
            self.totals[work][0] += seconds
            self.totals[work][1] += n_inputs

    def ms_per_input(self, work: str) -> float:
        seconds, n_inputs = self.totals[work]
        return 1000 * seconds / max(n_inputs, 1)
