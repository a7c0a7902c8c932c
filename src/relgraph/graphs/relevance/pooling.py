"""Operations that combine positions: in windows of a map, or along the axes of a reduction."""

import numpy as np
from torch import Tensor

from relgraph.graphs.relevance.moves import pull_back
from relgraph.graphs.relevance.rules import TINY, NoRuleError, Rule
from relgraph.graphs.relevance.schemes import Scheme
from relgraph.graphs.relevance.weights import channels_last
from relgraph.graphs.tracing.placement import as_tensor, from_tensor, varying
from relgraph.graphs.tracing.tape import Call


class Pooling(Rule):
    reads_inputs = True

    def check(self) -> None:
        if pooled_axes(self.call) & self.inputs[0].placement.node_axes:
            raise NoRuleError("over channels")
        if self.call.name == "interpolate" and self.call.argument(3, "mode") == "bicubic":
            raise NoRuleError("in bicubic mode")

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        return pooled_labels(self, incoming[0])


class Maximum(Pooling):
    """Routes relevance to the winner."""

    def check(self) -> None:
        if self.output.position or isinstance(self.call.argument(1, "other"), Tensor):
            raise NoRuleError
        super().check()

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        return pull_back(self.call.apply, [channels_last(self.inputs[0].read())], relevance)


class Average(Pooling):
    """Shares relevance by |z| / Σ|z|, which conserves it even where summands cancel."""

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        sizes, apply = self.inputs[0].read().abs() + TINY, self.call.apply
        return [sizes * pull_back(apply, [sizes], relevance / apply(sizes))[0]]


class Fold(Average):
    """Lays patches side by side, and sums them where they overlap."""

    def check(self) -> None:
        """`carry` refuses what it must."""

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        labels = as_tensor(incoming[0], self.inputs[0].shape, self.call.device).double()
        count, first, second = (self.call.apply(labels**power) for power in (0, 1, 2))
        if (count * second != first**2).any():
            raise NoRuleError("that sums different channels")
        return from_tensor(first / count.clamp_min(1))


def pooled_axes(call: Call) -> set[int]:
    rank = len(call.inputs[0].shape)
    if call.name in ("mean", "sum", "amax", "max"):
        named = call.argument(1, "dim", call.kwargs.get("axis"))
        return set(range(rank) if named is None else (np.atleast_1d(named) % rank).tolist())
    return set(range(2 if call.name == "interpolate" else rank - int(call.name[-2]), rank))


def pooled_labels(rule: Rule, labels: np.ndarray) -> np.ndarray:
    if (axes := pooled_axes(rule.call)) & varying(labels):
        raise NoRuleError("over images")
    return labels.squeeze(tuple(axes)) if len(rule.output.shape) < labels.ndim else labels
