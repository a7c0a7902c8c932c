"""Operations that are recorded as the simpler ones that they consist of."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from torch import Tensor
from torch.nn import functional


def _step_by_step(function: Any) -> Callable[..., Any]:
    """One of torch's Python functions, without its check for a mode that would take it whole."""
    scope = function.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(function.__code__, scope, argdefs=function.__defaults__)


def _conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    def with_height(height: int, width: Any) -> Any:
        if isinstance(width, str):
            return width
        return height, width if isinstance(width, int) else width[0]

    geometry = with_height(1, stride), with_height(0, padding), with_height(1, dilation)
    maps = functional.conv2d(input.unsqueeze(-2), weight.unsqueeze(-2), bias, *geometry, groups)
    return maps.squeeze(-2)


def _glu(input: Tensor, dim: int = -1) -> Tensor:
    signal, gate = input.chunk(2, dim)
    return signal * gate.sigmoid()


def _addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> Tensor:
    return input + (tensor1 if value == 1 else value * tensor1) * tensor2


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "multi_head_attention_forward": _step_by_step(functional.multi_head_attention_forward),
    "conv1d": _conv1d,
    "glu": _glu,
    "addcmul": _addcmul,
}
