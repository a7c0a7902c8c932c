"""Compiling a numba kernel, and running it on as many threads as torch uses."""

import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

from numba import njit

_SLICES_PER_THREAD = 6
_LEAST_WORK = 40_000  # kept edges; less takes no longer than waking a thread


def kernel(**options: object) -> Callable[[Callable[..., object]], Any]:
    """Releases the GIL. Where no cache can be written, each process compiles anew."""

    def compile_lazily(function: Callable[..., object]) -> Any:
        compiled = njit(nogil=True, **options)(function)
        with suppress(RuntimeError, AttributeError):  # NUMBA_DISABLE_JIT leaves a plain function
            compiled.enable_caching()
        return compiled

    return compile_lazily


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Not numba's own pool, which on some systems aborts when two threads call it at once.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="relgraph")


def over_images(run: Callable[[int, int], object], n_images: int, n_edges: int) -> None:
    """Call `run(start, stop)` on slices that together cover the images."""
    in_threads(run, n_images, n_edges // _LEAST_WORK)


def in_threads(run: Callable[[int, int], object], count: int, most_slices: int) -> None:
    """Call `run(start, stop)` on slices that together cover `count` pieces of work."""
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else 1
    n_slices = min(_SLICES_PER_THREAD * threads, count, most_slices)
    if threads == 1 or n_slices < 2:
        run(0, count)
        return
    # Taken in turn, since torch's idle workers spin for a while and slow whoever shares their core.
    slices = iter(list(itertools.pairwise(count * i // n_slices for i in range(n_slices + 1))))

    def work() -> None:
        for bounds in slices:
            run(*bounds)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(threads, n_slices) - 1)]
    work()
    for helper in helpers:
        helper.result()
