"""Compiling a numba kernel, and running it on as many threads as torch uses."""

import ctypes
import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import Any

from numba import njit

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SLICES_PER_THREAD = 4
_LEAST_WORK = 10_000  # kept edges; less takes no longer than waking a thread


def kernel(**options: object) -> Callable[[Callable[..., object]], Any]:
    """Releases the GIL. Where no cache can be written, each process compiles anew."""

    def compile_lazily(function: Callable[..., object]) -> Any:
        compiled = njit(nogil=True, **options)(function)
        with suppress(RuntimeError, AttributeError):  # NUMBA_DISABLE_JIT leaves a plain function
            compiled.enable_caching()
        return compiled

    return compile_lazily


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
    slices = iter(list(itertools.pairwise(count * i // n_slices for i in range(n_slices + 1))))
    errors: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            for bounds in slices:
                run(*bounds)
        except BaseException as error:  # which could not cross OpenMP
            errors.append(error)

    if on_torchs_threads := _openmp():
        on_torchs_threads(_TASK(work), None, threads, 0)
    else:
        wait([_pool(os.getpid()).submit(work) for _ in range(min(threads, n_slices))])
    if errors:
        raise errors[0]


@cache
def _openmp() -> Callable[..., None] | None:
    """The entry to torch's own threads. They spin between operations, and would stall others."""
    library = ctypes.CDLL(sys.modules["torch"]._C.__file__)
    if parallel := getattr(library, "GOMP_parallel", None):
        parallel.argtypes = _TASK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        parallel.restype = None
    return parallel


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Not numba's own pool, which on some systems aborts when two threads call it at once.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="relgraph")
