"""Running a kernel on slices of a batch, on as many threads as torch uses."""

import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_LEAST_WORK_PER_THREAD = 20_000  # kept edges; less takes no longer than waking a thread


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Not numba's own pool, which on some systems aborts when two threads call it at once.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="relgraph")


def over_images(kernel: Callable[[int, int], object], n_images: int, n_edges: int) -> None:
    """Call `kernel(start, stop)` on slices that together cover the images."""
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else 1
    n_slices = max(1, min(threads, n_images, n_edges // _LEAST_WORK_PER_THREAD))
    own, *others = itertools.pairwise(n_images * i // n_slices for i in range(n_slices + 1))
    pending = [_pool(os.getpid()).submit(kernel, *bounds) for bounds in others]
    kernel(*own)
    for future in pending:
        future.result()
