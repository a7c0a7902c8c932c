"""Compiling the numba kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Releases the GIL. Where no cache can be written, each process compiles anew."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        compiled = njit(nogil=True, **options)(function)
        with suppress(RuntimeError, AttributeError):  # NUMBA_DISABLE_JIT leaves a plain function
            compiled.enable_caching()
        return compiled

    return compile_lazily
