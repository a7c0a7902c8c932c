"""Running a kernel on slices of a batch, on as many threads as torch uses."""

import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_SLICES_PER_THREAD = 6
_LEAST_WORK = 40_000  # kept edges; less takes no longer than waking a thread


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Not numba's own pool, which on some systems aborts when two threads call it at once.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="relgraph")


def over_images(kernel: Callable[[int, int], object], n_images: int, n_edges: int) -> None:
    """Call `kernel(start, stop)` on slices that together cover the images."""
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else 1
    n_slices = min(_SLICES_PER_THREAD * threads, n_images, n_edges // _LEAST_WORK)
    if threads == 1 or n_slices < 2:
        kernel(0, n_images)
        return
    # Taken in turn, since torch's idle workers spin for a while and slow whoever shares their core.
    slices = iter(list(itertools.pairwise(n_images * i // n_slices for i in range(n_slices + 1))))

    def work() -> None:
        for bounds in slices:
            kernel(*bounds)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(threads, n_slices) - 1)]
    work()
    for helper in helpers:
        helper.result()
