"""Attention, with its weights held constant: relevance follows the values (Ali et al. 2022)."""

import math
import string
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.relevance.edges import Edges
from relgraph.graphs.relevance.rules import TINY, NoRuleError, Rule, is_softmax
from relgraph.graphs.relevance.schemes import Scheme
from relgraph.graphs.relevance.sums import Merge
from relgraph.graphs.relevance.weights import precision_of
from relgraph.graphs.tracing.placement import along, varying
from relgraph.graphs.tracing.tape import Call, Value

FUSED = "scaled_dot_product_attention"


class Letters(NamedTuple):
    """Of the axes, as `torch.einsum` takes them."""

    weights: str
    values: str
    output: str


@dataclass(eq=False)
class Attention(Rule):
    """Mixes positions, and shares relevance by |z| / Σ|z|, as an average does."""

    letters: Letters
    written_out: Value | Tensor | None
    """The weights, unless the call works them out itself."""
    reads_inputs = normalises_or_attends = True

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        rule = min(cls._readings(output, call), key=cls._implausibility, default=None)
        if rule is None:
            raise NoRuleError
        rule.check()
        return rule

    @classmethod
    def _readings(cls, output: Value, call: Call) -> list[Self]:
        """Each way to tell the values from the weights, with the usual one first."""
        if call.name == FUSED:
            query, values = call.argument(0, "query"), call.argument(2, "value")
            has_own_heads = not call.kwargs.get("enable_gqa") or query.shape[1] == values.shape[1]
            letters = Letters(*_matmul_letters(len(output.shape), len(values.shape)))
            is_known = isinstance(values, Value) and has_own_heads
            return [cls(output, [values], letters, None)] if is_known else []
        if call.name == "einsum":
            operands = call.args[1] if len(call.args) == 2 else call.args[1:]
        else:
            operands = *call.args, *call.kwargs.values()
        if not isinstance(operands, list | tuple) or len(operands) != 2:
            return []
        ranks = [len(operand.shape) for operand in operands]
        is_einsum = call.name == "einsum"
        *given, made = (
            _einsum_letters(call.args[0], ranks) if is_einsum else _matmul_letters(*ranks)
        )
        return [
            cls(output, [operands[at]], Letters(given[1 - at], given[at], made), operands[1 - at])
            for at in (1, 0)
            if isinstance(operands[at], Value)
        ]

    def _implausibility(self) -> tuple[bool, bool]:
        return is_softmax(self.inputs[0]), bool(self._mixed_nodes)

    def check(self) -> None:
        if self._mixed_nodes:
            raise NoRuleError

    @property
    def _mixed_nodes(self) -> str:
        """The letters that are summed over, and along which the nodes vary."""
        axes, (_, values, output) = self.inputs[0].placement.node_axes, self.letters
        return "".join(values[at] for at in sorted(axes) if values[at] not in output)

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        if any(self.letters.values[at] not in self.letters.output for at in varying(incoming[0])):
            raise NoRuleError("over images")
        return _arranged(incoming[0], self.letters.values, self.letters.output)

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        return self._spread(*self._factors(relevance))

    def _factors(self, relevance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The sizes of the weights and values, and the relevance per unit of their products."""
        weights, values = self._weights(), self.inputs[0].read().abs() + TINY
        weights = weights if self.written_out is None else weights.abs()
        totals = torch.einsum("{},{}->{}".format(*self.letters), weights, values)
        return weights, values, relevance / totals.clamp_min(TINY)

    def _spread(self, weights: Tensor, values: Tensor, scales: Tensor) -> list[Tensor]:
        reaching = torch.einsum("{0},{2}->{1}".format(*self.letters), weights, scales)
        return [(values * reaching).sum_to_size(values.shape)]

    def _weights(self) -> Tensor:
        if self.written_out is not None:
            return _read(self.written_out)
        call = self.call
        query, key = _read(call.argument(0, "query")), _read(call.argument(1, "key"))
        scores = (query * (call.kwargs.get("scale") or 1 / math.sqrt(query.shape[-1]))) @ key.mT
        mask = call.argument(3, "attn_mask")
        mask = mask.saved if isinstance(mask, Value) else mask
        if call.argument(5, "is_causal"):
            mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if mask is None:
            return scores.softmax(-1)
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -math.inf)
        return scores.softmax(-1).nan_to_num()  # a query may be masked from every key


class ChannelAttention(Attention, Merge):
    """Mixes channels, so its outputs are new nodes, with edges to the channels of their head."""

    @property
    def name(self) -> str:
        return f"{self.call.place}.attention".lstrip(".")

    def check(self) -> None:
        if isinstance(self.written_out, Tensor):
            raise NoRuleError("with a constant that mixes channels")
        placement, (weights, values, _) = self.inputs[0].placement, self.letters
        if any(values[at] not in weights for at in placement.node_axes | varying(placement.images)):
            raise NoRuleError

    def own_nodes(self) -> np.ndarray:
        rank, nodes = len(self.output.shape), super().own_nodes()
        for axis, letter in enumerate(self.letters.output):
            if letter not in self.letters.values:
                nodes = nodes * (size := self.output.shape[axis]) + along(axis, size, rank)
        return nodes

    def merged(self, incoming: list[np.ndarray]) -> np.ndarray:
        labels = np.broadcast_to(incoming[0], self.inputs[0].placement.nodes.shape)
        arranged = _arranged(labels, self.letters.values, self.letters.output + self._mixed_nodes)
        return arranged.reshape(*arranged.shape[: len(self.output.shape)], -1)

    def share(
        self, relevance: Tensor, scheme: Scheme, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        factors = self._factors(relevance)
        return self._spread(*factors), self._edges(*factors)

    def edges_of_gradient(self, gradient: Tensor, scheme: Scheme) -> Edges:
        return self._edges(self._weights(), self.inputs[0].read(), gradient)

    def _edges(self, weights: Tensor, values: Tensor, scales: Tensor) -> Edges:
        own, _, output = self.letters
        products = weights * torch.einsum("{1},{2}->{0}".format(*self.letters), values, scales)
        shared = "".join(letter for letter in output if letter in own)
        products = torch.einsum(f"{own}->{shared}{self._mixed_nodes}", products)
        shape = (n if x in own else 1 for x, n in zip(output, self.output.shape, strict=True))
        return self.wiring.arrange(self.output.placement.totals(products.reshape(*shape, -1)))


def _read(operand: Value | Tensor) -> Tensor:
    if isinstance(operand, Value):
        return operand.read()
    return operand.detach().to(precision_of(operand))


def _arranged(labels: np.ndarray, letters: str, wanted: str) -> np.ndarray:
    shared = "".join(letter for letter in wanted if letter in letters)
    new = [at for at, letter in enumerate(wanted) if letter not in letters]
    return np.expand_dims(np.einsum(f"{letters}->{shared}", labels), new)


def _matmul_letters(first: int, second: int) -> list[str]:
    if min(first, second) < 2:
        raise NoRuleError("with a vector")
    return _einsum_letters("...ij,...jk->...ik", [first, second])


def _einsum_letters(equation: str, ranks: list[int]) -> list[str]:
    """Of both operands and the output, with letters in place of any ellipsis."""
    if "->" not in equation:
        raise NoRuleError("without `->`")
    parts = equation.replace(" ", "").replace("->", ",").split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    counts = [rank - len(part.replace("...", "")) for rank, part in zip(ranks, parts, strict=False)]
    first, second, output = (
        part.replace("...", spare[:count][::-1])
        for part, count in zip(parts, [*counts, max(counts)], strict=True)
    )
    has_repeats = any(len(set(part)) < len(part) for part in (first, second))
    if has_repeats or (set(first) ^ set(second)) - set(output):
        raise NoRuleError("that is no product of matrices")
    return [first, second, output]
