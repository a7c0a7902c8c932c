"""Dense layers: on a vector for each image, or on each of its tokens."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.relevance.cpu.sharing import Packed, in_blocks, whole_blocks
from relgraph.graphs.relevance.edges import Factored, Wiring, edges_by_channel
from relgraph.graphs.relevance.rules import NoRuleError
from relgraph.graphs.relevance.schemes import Term
from relgraph.graphs.relevance.weighted import Weighted
from relgraph.graphs.relevance.weights import Weights
from relgraph.graphs.tracing.tape import Call
from relgraph.storage.tables import is_range


class Dense(Weighted):
    axis = -1

    def check(self) -> None:
        if len(self.output.shape) < 2 or self.weight.ndim != 2:
            raise NoRuleError("with a vector")

    @property
    def is_flat(self) -> bool:
        """Whether it reads one row for each image, in their order."""
        is_batch_first = self.inputs[0].placement.is_batch_first
        return is_batch_first and math.prod(self.output.shape[:-1]) == self._n_images

    @property
    def _n_images(self) -> int:
        return self.inputs[0].placement.n_images

    def own_nodes(self) -> np.ndarray:
        counts = np.bincount(self._image_of_rows().clip(0), minlength=self._n_images)
        if np.ptp(counts):
            raise NoRuleError("whose rows cannot be told apart by image")
        return super().own_nodes()

    def targets(self, nodes: np.ndarray) -> np.ndarray:
        return nodes[None]

    def wire_channels(self, nodes: np.ndarray, n_sources: int) -> Wiring:
        # A flattened map repeats each channel's node once per position.
        changes = np.flatnonzero(np.diff(nodes)) + 1
        repeats = int(np.gcd.reduce(np.append(changes, len(nodes)))) if self.is_flat else 1
        wiring = Wiring.of(nodes[None, ::repeats], n_sources)
        is_factored = self.is_flat and repeats == 1 and wiring.merge is None
        return replace(wiring, is_factored=is_factored, repeats=repeats)

    def of_nodes(self, outputs: Tensor) -> Tensor:
        if self.live is None:
            return outputs
        return outputs[
            ..., slice(self.live[0], self.live[-1] + 1) if is_range(self.live) else self.live
        ]

    def apply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(inputs, weight, bias)

    def transpose(self, term: Term) -> Tensor:
        return term.scales @ term.weight

    def factored(self, weights: Weights, scales: Tensor) -> Factored:
        return Factored(self.read_inputs().flatten(0, -2), weights.whole, scales.flatten(0, -2))

    def edges(self, terms: list[Term]) -> Tensor:
        if (repeats := self.wiring.repeats) > 1:
            by_channel = [
                Term(
                    term.inputs.reshape(self._n_images, -1, 1, repeats).transpose(0, 1),
                    term.weight.unflatten(1, (-1, repeats)).permute(1, 2, 0),
                    self.as_rows(term.scales),
                )
                for term in terms
            ]
            return edges_by_channel(by_channel)
        # The weight times each image's own weight gradient.
        first, *others = (self.as_rows(t.scales).mT @ self.as_rows(t.inputs) for t in terms)
        total = first.mul_(terms[0].weight)
        for gradient, term in zip(others, terms[1:], strict=True):
            total.addcmul_(gradient, term.weight)
        return total

    def packed(self, weights: Weights) -> Packed:
        n_tokens = math.prod(self.output.shape[:-1]) // self._n_images
        reads = np.arange(n_tokens)[None] * whole_blocks(self.weight.shape[1])
        return weights.form(
            "packed", n_tokens, lambda: Packed(weights.whole[:, None], weights.bias, reads)
        )

    def packed_inputs(self) -> Tensor:
        return in_blocks(self.as_rows(self.read_inputs()))

    def as_rows(self, values: Tensor) -> Tensor:
        """Each image's tokens, wherever windows or a sequence's axis have put them."""
        tokens = values.flatten(0, -2)
        tokens = tokens if self._order is None else tokens[self._order]
        return tokens.reshape(self._n_images, -1, tokens.shape[1])

    def unpacked(self, shares: Tensor) -> Tensor:
        rows = shares[..., : self.weight.shape[1]]
        tokens = rows if self._order is None else rows.flatten(0, 1)[self._order.argsort()]
        return tokens.reshape(self.inputs[0].shape)

    @cached_property
    def _order(self) -> np.ndarray | None:
        """Of the tokens by image, unless they are in it."""
        if self.inputs[0].placement.is_batch_first:
            return None
        images = self._image_of_rows()
        return images.argsort(kind="stable") if (np.diff(images) < 0).any() else None

    def _image_of_rows(self) -> np.ndarray:
        images = self.inputs[0].placement.images[..., 0]
        return np.broadcast_to(images, self.output.shape[:-1]).ravel()


class Projection(Dense):
    """A dense layer that is written `x @ weight`."""

    @classmethod
    def parameters(cls, call: Call) -> tuple[Any, Any]:
        weight = call.argument(1, "other", call.kwargs.get("mat2"))
        if not isinstance(weight, Tensor) or weight.ndim != 2:
            raise NoRuleError
        return weight.T, None
