"""From a model and its inputs to relevance graphs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.errors import InputError, UnsupportedModelError, unknown
from relgraph.graphs import vocabulary
from relgraph.graphs.activations import layer_activations, node_activations, per_image_layers, pool
from relgraph.graphs.collection import Graphs
from relgraph.graphs.cpu.selection import KernelSelector
from relgraph.graphs.device.selection import TorchSelector
from relgraph.graphs.edge_lists import EdgeLists
from relgraph.graphs.gradients import Derivatives, GradientPropagation
from relgraph.graphs.groups import Group, budgets, groups_of
from relgraph.graphs.network import Network
from relgraph.graphs.options import CHANNEL_KEEP, DEPTHS, HEAD_KEEP, RULES, Depth
from relgraph.graphs.propagation import Propagation, WeightCache
from relgraph.graphs.tape import Observer, Tape, record
from relgraph.runtime import device_of, fitting_batch, undisturbed
from relgraph.runtime.borrowing import dtype_of, for_evaluation
from relgraph.storage.tables import MemoryTable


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
        if depth not in DEPTHS and not (type(depth) is int and depth > 0):
            raise InputError(f'depth is "head", "all", "auto" or a number of layers, not {depth!r}')
        if keep is not None and not 0 < keep <= 1:
            raise InputError(f"keep is a share of the edges, above 0 and at most 1, not {keep!r}")
        if not 1 <= alpha < math.inf:
            raise InputError(f"alpha must be at least 1, since β = α − 1, not {alpha!r}")
        if rule not in RULES:
            raise InputError(unknown("rule", rule, RULES))
        self.model, self.depth, self.keep, self.alpha, self.rule = model, depth, keep, alpha, rule
        self._weights, self._kernel_selector = WeightCache(), KernelSelector()
        self._batch_sizes: dict[tuple[Any, ...], int] = {}
        self._per_image_layers: dict[tuple[int, ...], frozenset[int]] = {}

    def __call__(self, images: Tensor | np.ndarray) -> Graphs:
        return self.extract(images)

    def extract(
        self,
        images: Tensor | np.ndarray,
        *,
        edges: bool = True,
        layers: bool = False,
        nodes: bool = False,
    ) -> Graphs:
        """With the logits, and as asked, the edges and the activations of layers and of nodes."""
        if not len(images):
            blank = np.zeros((1, *images.shape[1:]), np.float32)
            return self.extract(blank, edges=edges, layers=layers, nodes=nodes)[:0]
        size, columns = self.batch_size(images.shape[1:]), {}
        positions = self.per_image_layers(images.shape[1:]) if layers else None
        with undisturbed():
            for start in range(0, len(images), size):
                rows = slice(start, start + size)
                tape, network = self.trace(images[rows], pool if layers else None, edges or nodes)
                n_kept = sum(budgets(network, self.keep_for(network))) if edges else 0
                if start == 0:
                    layout = network.layout
                    lists = EdgeLists.empty(len(images), layout.n_nodes, n_kept)
                elif network.layout != layout or n_kept != lists.targets.shape[1]:
                    raise UnsupportedModelError("the covered layers differ from input to input")
                if edges:
                    self.selector.fill(self.groups(tape, network), lists.rows(rows))
                for name, values in _side_products(tape, network, positions, nodes).items():
                    if start == 0:
                        columns[name] = np.empty((len(images), values.shape[1]), np.float32)
                    torch.from_numpy(columns[name][rows]).copy_(values.detach())
        columns["prediction"] = columns["logits"].argmax(1)
        columns |= lists.columns(layout.n_measured) if edges else {}
        return Graphs(MemoryTable(columns), layout, self.device)

    def input_relevance(self, images: Tensor | np.ndarray) -> np.ndarray:
        """The relevance that reaches the deepest covered nodes: with depth="all", a heatmap."""
        parts = []
        size = self.batch_size(images.shape[1:])
        with undisturbed():
            for start in range(0, len(images), size):
                tape, network = self.trace(images[start : start + size])
                propagation = self.propagate(tape, network, to_ends=True)
                for _ in propagation:
                    pass
                parts.append(propagation.relevance[network.ends[-1]].cpu().numpy())
        return np.concatenate(parts)

    def trace(
        self, images: Tensor | np.ndarray, observer: Observer | None = None, holds: bool = True
    ) -> tuple[Tape, Network]:
        """Unless it `holds` the layers' inputs, no relevance can follow."""
        saves = {"linear"} if self.depth == "head" else vocabulary.READ_THEIR_INPUTS
        model, batch = for_evaluation(self.model), self._as_batch(images)
        if self.rule == "alpha-beta" or not holds:
            tape = record(model, batch, saves if holds else (), observer)
        else:
            with torch.enable_grad():
                derivatives = Derivatives(self.rule == "guided")
                tape = record(model, batch.requires_grad_().clone(), saves, observer, derivatives)
        return tape, Network(tape.output, self.depth)

    def propagate(
        self, tape: Tape, network: Network, to_ends: bool = False
    ) -> Propagation | GradientPropagation:
        if self.rule != "alpha-beta":
            return GradientPropagation(network, tape.logits, tape.watcher, self._weights, to_ends)
        return Propagation(network, tape.logits, self.alpha, self._weights, to_ends)

    def groups(self, tape: Tape, network: Network) -> Iterator[Group]:
        return groups_of(network, self.propagate(tape, network), self.keep_for(network))

    @property
    def device(self) -> torch.device | None:
        """Where edges are selected and measured in torch. None is the CPU, with its kernels."""
        device = device_of(self.model)
        return None if device.type == "cpu" else device

    @property
    def selector(self) -> KernelSelector | TorchSelector:
        return self._kernel_selector if self.device is None else TorchSelector()

    @property
    def settings(self) -> dict[str, Any]:
        return {"depth": self.depth, "keep": self.keep, "alpha": self.alpha, "rule": self.rule}

    def keep_for(self, network: Network) -> float:
        return self.keep or (HEAD_KEEP if network.is_head else CHANNEL_KEEP)

    def batch_size(self, shape: tuple[int, ...]) -> int:
        """How many inputs of this shape are worked on at once."""
        key = (*shape, device_of(self.model))
        if key not in self._batch_sizes:
            with undisturbed():
                try:
                    tape, network = self.trace(torch.zeros(2, *shape))
                except RuntimeError as error:
                    raise InputError(
                        f"the model does not take inputs of shape {tuple(shape)} (the first axis "
                        f"of a batch counts its images): {error}"
                    ) from error
            formed = [layer.wiring.n_edges for layer in network.layers if not layer.is_factored]
            n_kept = sum(budgets(network, self.keep_for(network)))
            per_image = tape.n_bytes // 2 + 8 * max(formed, default=0) + 8 * n_kept
            self._batch_sizes[key] = fitting_batch(per_image, device_of(self.model), 256)
        return self._batch_sizes[key]

    def per_image_layers(self, shape: tuple[int, ...]) -> frozenset[int]:
        if (shape := tuple(shape)) not in self._per_image_layers:
            self._per_image_layers[shape] = per_image_layers(self.model, shape)
        return self._per_image_layers[shape]

    def _as_batch(self, images: Tensor | np.ndarray) -> Tensor:
        given = (
            torch.tensor(np.ascontiguousarray(images)) if isinstance(images, np.ndarray) else images
        )
        own = dtype_of(self.model)
        # A copy, since some models normalise their input in place.
        batch = given.to(device_of(self.model), own, copy=given is images)
        if not batch.sum(dtype=torch.promote_types(own, torch.float32)).isfinite():
            raise InputError("the inputs hold NaN or infinite values")
        return batch / 255 if given.dtype == torch.uint8 else batch


def _side_products(
    tape: Tape, network: Network, layers: frozenset[int] | None, nodes: bool
) -> dict[str, Tensor]:
    products = {"logits": tape.logits} | ({} if layers is None else layer_activations(tape, layers))
    return products | ({"node_activations": node_activations(tape, network)} if nodes else {})
