"""From a model and its inputs to relevance graphs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.errors import InputError, UnsupportedModelError, unknown
from relgraph.graphs import vocabulary
from relgraph.graphs.activations import layer_activations, node_activations, pool
from relgraph.graphs.collection import Graphs
from relgraph.graphs.gradients import Derivatives, GradientPropagation
from relgraph.graphs.network import Depth, Network
from relgraph.graphs.propagation import Propagation, WeightCache
from relgraph.graphs.selection import EdgeLists, Selector, budgets
from relgraph.graphs.tape import Observer, Tape, record
from relgraph.graphs.weighted import Dense
from relgraph.runtime import device_of, exact_float32, fitting_batch, for_evaluation
from relgraph.storage.tables import MemoryTable

HEAD_KEEP = 0.01
CHANNEL_KEEP = 0.1
RULES = ("alpha-beta", "gradient", "guided")


class GraphExtractor:
    """Scores a model's edges with LRP-αβ for each input, and keeps the strongest.

    `depth` is "head" (the dense layers that end the model), a number of weighted layers, "all",
    or "auto" (as deep as the model allows). `keep` is the share of edges kept: by default 0.01 in
    the head, and 0.1 in a graph that goes past it. `rule` may replace αβ with "gradient" (× input)
    or "guided" (backpropagation). The model is never changed, and one extractor serves any number
    of threads.
    """

    def __init__(
        self,
        model: nn.Module,
        depth: Depth = "head",
        keep: float | None = None,
        alpha: float = 2.0,
        rule: str = "alpha-beta",
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        if isinstance(model, torch.jit.ScriptModule):
            raise UnsupportedModelError(
                "TorchScript hides its operations: give the plain nn.Module"
            )
        if depth not in ("head", "all", "auto") and not (type(depth) is int and depth > 0):
            raise InputError(f'depth is "head", "all", "auto" or a number of layers, not {depth!r}')
        if keep is not None and not 0 < keep <= 1:
            raise InputError(f"keep is a share of the edges, above 0 and at most 1, not {keep!r}")
        if not 1 <= alpha < math.inf:
            raise InputError(f"alpha must be at least 1, since β = α − 1, not {alpha!r}")
        if rule not in RULES:
            raise InputError(unknown("rule", rule, RULES))
        self.model, self.depth, self.keep, self.alpha, self.rule = model, depth, keep, alpha, rule
        self._weights, self.selector = WeightCache(), Selector()
        self._batch_sizes: dict[tuple[Any, ...], int] = {}

    def __call__(self, images: Tensor | np.ndarray, activations: bool = False) -> Graphs:
        """With `activations`, the graphs' table also holds what the baselines need."""
        if not len(images):
            return self(np.zeros((1, *images.shape[1:]), np.float32), activations)[:0]
        size = self.batch_size(images.shape[1:])
        extras: list[dict[str, Tensor]] = []
        with _not_training():
            for start in range(0, len(images), size):
                tape, network = self.trace(
                    images[start : start + size], pool if activations else None
                )
                limits = budgets(network, self.keep_for(network))
                if start == 0:
                    layout = network.layout
                    lists = EdgeLists(len(images), layout.n_nodes, sum(limits))
                elif network.layout != layout or sum(limits) != lists.targets.shape[1]:
                    raise UnsupportedModelError("the covered layers differ from input to input")
                rows = lists.rows(slice(start, start + size))
                self.selector.select(network, self.propagate(tape, network), limits, rows)
                extras.append(_side_products(tape, network, activations))
        columns = {name: np.concatenate([part[name] for part in extras]) for name in extras[0]}
        columns["prediction"] = columns["logits"].argmax(1)
        return Graphs(MemoryTable(lists.columns(layout.n_measured) | columns), layout)

    def input_relevance(self, images: Tensor | np.ndarray) -> np.ndarray:
        """The relevance that reaches the deepest covered nodes: with depth="all", a heatmap."""
        parts = []
        size = self.batch_size(images.shape[1:])
        with _not_training():
            for start in range(0, len(images), size):
                tape, network = self.trace(images[start : start + size])
                propagation = self.propagate(tape, network, to_ends=True)
                for _ in propagation:
                    pass
                parts.append(propagation.relevance[network.ends[-1]].cpu().numpy())
        return np.concatenate(parts)

    def trace(
        self, images: Tensor | np.ndarray, observer: Observer | None = None
    ) -> tuple[Tape, Network]:
        saves = {"linear"} if self.depth == "head" else vocabulary.READ_THEIR_INPUTS
        model, batch = for_evaluation(self.model), self._as_batch(images)
        if self.rule == "alpha-beta":
            tape = record(model, batch, saves, observer)
        else:
            with torch.enable_grad():
                tracked, derivatives = (
                    batch.requires_grad_().clone(),
                    Derivatives(self.rule == "guided"),
                )
                tape = record(model, tracked, saves, observer, derivatives)
        return tape, Network(tape.output, self.depth)

    def propagate(
        self, tape: Tape, network: Network, to_ends: bool = False
    ) -> Propagation | GradientPropagation:
        if self.rule != "alpha-beta":
            return GradientPropagation(network, tape.logits, tape.watcher, self._weights, to_ends)
        return Propagation(network, tape.logits, self.alpha, self._weights, to_ends)

    @property
    def settings(self) -> dict[str, Any]:
        return {"depth": self.depth, "keep": self.keep, "alpha": self.alpha, "rule": self.rule}

    def keep_for(self, network: Network) -> float:
        return self.keep or (HEAD_KEEP if network.is_head else CHANNEL_KEEP)

    def batch_size(self, shape: tuple[int, ...]) -> int:
        """How many inputs of this shape are worked on at once."""
        key = (*shape, device_of(self.model))
        if key not in self._batch_sizes:
            with _not_training():
                try:
                    tape, network = self.trace(torch.zeros(2, *shape))
                except RuntimeError as error:
                    raise InputError(
                        f"the model does not take inputs of shape {tuple(shape)} (the first axis "
                        f"of a batch counts its images): {error}"
                    ) from error
            formed = [
                layer.wiring.n_edges
                for layer in network.layers
                if not (isinstance(layer, Dense) and layer.is_factored)
            ]
            n_kept = sum(budgets(network, self.keep_for(network)))
            per_image = tape.n_bytes // 2 + 8 * max(formed, default=0) + 8 * n_kept
            self._batch_sizes[key] = fitting_batch(per_image, device_of(self.model), 256)
        return self._batch_sizes[key]

    def _as_batch(self, images: Tensor | np.ndarray) -> Tensor:
        given = (
            torch.tensor(np.ascontiguousarray(images)) if isinstance(images, np.ndarray) else images
        )
        own = next(
            (p.dtype for p in self.model.parameters() if p.is_floating_point()), torch.float32
        )
        # A copy, since some models normalise their input in place.
        batch = given.to(device_of(self.model), own, copy=given is images)
        if not batch.sum(dtype=torch.promote_types(own, torch.float32)).isfinite():
            raise InputError("the inputs hold NaN or infinite values")
        return batch / 255 if given.dtype == torch.uint8 else batch


@contextmanager
def _not_training() -> Iterator[None]:
    # Tensors made in inference mode count no versions, which the tape needs.
    with torch.inference_mode(False), torch.no_grad(), exact_float32():
        yield


def _side_products(tape: Tape, network: Network, activations: bool) -> dict[str, Any]:
    products = {"logits": tape.logits.float()}
    if activations:
        products["node_activations"] = node_activations(tape, network)
        products |= layer_activations(tape)
    return {name: tensor.detach().cpu().numpy() for name, tensor in products.items()}
