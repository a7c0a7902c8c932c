"""Computing in whole float32, whatever the caller has set: short mantissas change graphs.

Torch has older flags (`allow_tf32`, the matmul precision) and a newer one for each operation.
Reading an older one raises while the two disagree, so they are changed together.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import torch

from relgraph.runtime.overrides import overridden

_BACKENDS: Any = torch.backends
T = TypeVar("T")
_SHORTENED = ("tf32", "bf16")


@contextmanager
def exact_float32() -> Iterator[None]:
    """Turns TF32, bfloat16 products and autocast off inside, and leaves other flags alone."""
    with ExitStack() as stack:
        stack.enter_context(overridden("products", _exact_products))
        if torch.cuda.is_initialized():
            stack.enter_context(overridden("cudnn", _exact_cudnn))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def has_bfloat16(values: torch.Tensor) -> bool:
    """Whether they are on a processor that computes in it natively."""
    return values.is_cpu and bool(torch.cpu._is_avx512_bf16_supported())


def _exact_products() -> ExitStack:
    operations = [_BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv]
    older = torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    return _make_exact(operations, *older, "highest")


def _exact_cudnn() -> ExitStack:
    cudnn = _BACKENDS.cudnn
    older = lambda: cudnn.allow_tf32, partial(setattr, cudnn, "allow_tf32")
    return _make_exact([cudnn.conv, cudnn.rnn], *older, False)


def _make_exact(
    operations: list[Any], read: Callable[[], T], write: Callable[[T], None], exact: T
) -> ExitStack:
    """Gives what undoes the change. `read` and `write` reach the older flag."""
    undo = ExitStack()
    if any(operation.fp32_precision in _SHORTENED for operation in operations):
        for operation in operations:
            undo.callback(_restore, operation, operation.fp32_precision)
        with suppress(RuntimeError):  # the caller's own flags disagree already
            undo.callback(write, read())
            write(exact)
        for operation in operations:
            operation.fp32_precision = "ieee"
    return undo


def _restore(operation: Any, precision: str) -> None:
    # Reading gives an inherited value as if it were the operation's own.
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
