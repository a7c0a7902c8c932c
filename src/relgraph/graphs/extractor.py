"""From a model and its inputs to relevance graphs."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.errors import InputError, UnsupportedModelError, unknown
from relgraph.graphs.collection import Graphs
from relgraph.graphs.relevance.gradients import Derivatives, GradientPropagation
from relgraph.graphs.relevance.network import Network
from relgraph.graphs.relevance.propagation import Passage, Propagation
from relgraph.graphs.relevance.schemes import AlphaBeta, Gamma, Scheme
from relgraph.graphs.relevance.survey import Surveys
from relgraph.graphs.relevance.table import RULES
from relgraph.graphs.relevance.weights import WeightCache
from relgraph.graphs.resident import Resident
from relgraph.graphs.selection.cpu.selector import KernelSelector
from relgraph.graphs.selection.device.selector import TorchSelector
from relgraph.graphs.selection.groups import Group, budgets, groups_of
from relgraph.graphs.selection.kept import CPU, KeptEdges
from relgraph.graphs.settings import DEPTHS, GAMMA, MAX_EDGES, RULE_NAMES, Depth, GraphSettings
from relgraph.graphs.tracing.activations import ActivationRecorder, as_columns, pool
from relgraph.graphs.tracing.tape import Observer, Tape, Value, as_model_input, record, trying_shape
from relgraph.runtime import device_of, fitting_batch, undisturbed
from relgraph.runtime.borrowing import for_evaluation

_FEW_IMAGES = 4


@dataclass(frozen=True)
class Trace:
    """One batch's forward pass, ready for relevance."""

    tape: Tape
    network: Network
    derivatives: Derivatives | None


class _Probe(NamedTuple):
    """What a trial on one shape of input shows."""

    batch_size: int
    n_kept: int
    depth: int
    reaches_input: bool
    obstacle: str
    rule: str


class GraphExtractor:
    """Scores a model's edges with LRP for each input, and keeps the strongest.

    Call it on any number of inputs, as a tensor or an array, to get their `Graphs`.
    `depth` is "head" (the dense layers that end the model), a number of weighted layers, "all",
    or "auto" (as deep as the model allows). `keep` is the share of edges kept: by default 0.01 in
    the head, and past it 0.1, or less so as to stay within `max_edges`. `rule` is "alpha-beta",
    "gamma", "gradient" (× input) or "guided" (backpropagation). "auto" is γ where the graph passes
    attention or a normalisation such as LayerNorm, and αβ elsewhere. The model is never changed,
    and one extractor serves any number of threads.
    """

    def __init__(
        self,
        model: nn.Module,
        depth: Depth = "head",
        keep: float | None = None,
        alpha: float = 2.0,
        rule: str = "auto",
        gamma: float = GAMMA,
        max_edges: int | None = MAX_EDGES,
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
        if rule not in RULE_NAMES:
            raise InputError(unknown("rule", rule, RULE_NAMES))
        if not 0 < gamma < math.inf:
            raise InputError(f"gamma must be above 0, not {gamma!r}")
        if max_edges is not None and not (type(max_edges) is int and max_edges > 0):
            raise InputError(f"max_edges is a number of edges, or None, not {max_edges!r}")
        self.gamma, self.max_edges = gamma, max_edges
        self._surveys = Surveys()
        self.model, self.depth, self.keep, self.alpha, self.rule = model, depth, keep, alpha, rule
        self._weights, self._kernel_selector = WeightCache(), KernelSelector()
        self._probes: dict[tuple[tuple[int, ...], torch.device], _Probe] = {}

    def __call__(self, images: Tensor | np.ndarray) -> Graphs:
        graphs = self.extract(images)
        if self.depth == "auto" and self._probe(images.shape[1:]).obstacle:
            warnings.warn(self.coverage(images.shape[1:]), stacklevel=2)
        return graphs

    def extract(
        self,
        images: Tensor | np.ndarray,
        layers: ActivationRecorder | None = None,
        nodes: bool = False,
        stays: bool = False,
    ) -> Graphs:
        """With the activations of `layers` and of `nodes` from the same forward pass, if asked.

        The result is in the host's memory, unless it `stays` on the model's device.
        """
        if not len(images):
            blank = np.zeros((1, *images.shape[1:]), np.float32)
            return self.extract(blank, layers, nodes)[:0]
        size, home = self.batch_size(images.shape[1:]), device_of(self.model) if stays else CPU
        columns: dict[str, Tensor] = {}
        with undisturbed():
            for start in range(0, len(images), size):
                rows = slice(start, start + size)
                trace = self.trace(images[rows], pool if layers else None)
                network, n_kept = trace.network, sum(self.budgets(trace.network))
                if start == 0:
                    layout = network.layout
                    kept = KeptEdges.empty(len(images), layout.n_nodes, n_kept, home)
                elif network.layout != layout or n_kept != kept.targets.shape[1]:
                    raise UnsupportedModelError("the covered layers differ from input to input")
                self.selector.fill(self.groups(trace), kept.rows(rows))
                tensors = as_columns(layers.layers(trace.tape, images.shape[1:]) if layers else [])
                tensors |= {"node_activations": network.node_activations()} if nodes else {}
                for name, values in (tensors | {"logits": network.logits}).items():
                    if start == 0:
                        columns[name] = kept.values.new_empty(len(images), values.shape[1])
                    columns[name][rows].copy_(values.detach())
                del trace, network  # or two batches' activations would be held at once
            columns["prediction"] = columns["logits"].argmax(1)
            table = Resident({**columns, **kept.columns(layout.n_measured)})
        return Graphs(table, layout, self.device)

    def input_relevance(self, images: Tensor | np.ndarray) -> np.ndarray:
        """The relevance that reaches the deepest covered nodes: with depth="all", a heatmap."""
        parts = []
        size = self.batch_size(images.shape[1:])
        with undisturbed():
            for start in range(0, len(images), size):
                *_, deepest = self.at_ends(self.trace(images[start : start + size])).values()
                parts.append(deepest.cpu().numpy())
        return np.concatenate(parts)

    def trace(self, images: Tensor | np.ndarray, observer: Observer | None = None) -> Trace:
        saves = {name for name, kinds in RULES.items() if any(k.reads_inputs for k in kinds)}
        saves = {"linear", "matmul", "mm"} if self.depth == "head" else saves
        model, batch = for_evaluation(self.model), as_model_input(self.model, images)
        if self.rule in ("gradient", "guided"):
            derivatives = Derivatives(self.rule == "guided")
            with torch.enable_grad():
                tracked = batch.requires_grad_().clone()
                tape = record(model, tracked, saves, observer, [derivatives.watch])
        else:
            derivatives, tape = None, record(model, batch, saves, observer)
        return Trace(tape, Network(tape, self._surveys.of(tape), self.depth), derivatives)

    def rule_for(self, network: Network) -> str:
        if self.rule != "auto":
            return self.rule
        return "gamma" if any(r.normalises_or_attends for r in network.rules) else "alpha-beta"

    def scheme(self, network: Network) -> Scheme:
        match self.rule_for(network):
            case "alpha-beta":
                return AlphaBeta(self._weights, self.alpha)
            case "gamma":
                return Gamma(self._weights, self.gamma)
        return Scheme(self._weights)

    def propagate(self, trace: Trace, to_ends: bool = False) -> Propagation | GradientPropagation:
        scheme = self.scheme(trace.network)
        if trace.derivatives is not None:
            return GradientPropagation(trace.network, trace.derivatives, scheme, to_ends)
        return Propagation(trace.network, scheme, to_ends)

    def at_ends(self, trace: Trace, through: Sequence[Passage] = ()) -> dict[Value, Tensor]:
        """The relevance of each end or, where that is patches, of the image that they come from.

        With `through`, only what passes one node counts, as in `Propagation.finish`.
        """
        network, propagation = trace.network, self.propagate(trace, to_ends=True)
        if isinstance(propagation, Propagation):
            propagation.finish(through)
        found: dict[Value, Tensor] = {}
        for end in network.ends:
            relevance = propagation.relevance[end]
            for step in network.way_to_pixels(end):
                (end,), (relevance,) = step.inputs, step.backward(relevance, self.scheme(network))
            found[end] = found[end] + relevance if end in found else relevance
        return found

    def budgets(self, network: Network) -> list[int]:
        return budgets(network, self.keep, self.max_edges)

    def groups(self, trace: Trace) -> Iterator[Group]:
        return groups_of(trace.network, self.propagate(trace), self.budgets(trace.network))

    @property
    def device(self) -> torch.device | None:
        """Where edges are selected and measured in torch. None is the CPU, with its kernels."""
        device = device_of(self.model)
        return None if device.type == "cpu" else device

    @property
    def selector(self) -> KernelSelector | TorchSelector:
        return self._kernel_selector if self.device is None else TorchSelector()

    def batch_size(self, shape: Sequence[int]) -> int:
        """How many inputs of this shape are worked on at once."""
        return self._probe(shape).batch_size

    def coverage(self, shape: Sequence[int]) -> str:
        """Says how deep the graphs of such inputs go, by which rule, and what stops them."""
        probe = self._probe(shape)
        reach = f"stop at {probe.obstacle}, which has no rule" if probe.obstacle else ""
        reach = "reach the input" if probe.reaches_input else reach or "stop before the input"
        return (
            f"Graphs cover {probe.depth} weighted layer{'s' * (probe.depth > 1)} and {reach}. They "
            f"keep up to {probe.n_kept:,} edges, by the rule {probe.rule}."
        )

    def _probe(self, shape: Sequence[int]) -> _Probe:
        if (key := (tuple(shape), device_of(self.model))) not in self._probes:
            with trying_shape(shape) as blank:
                trace = self.trace(blank)
            network, n_kept = trace.network, sum(self.budgets(trace.network))
            formed = [x.wiring.n_edges for x in network.layers if not x.wiring.is_factored]
            per_image = trace.tape.n_bytes // 2 + 8 * max(formed, default=0) + 8 * n_kept
            # A few images share the cost of reading the weights, which is worth more memory.
            few = min(_FEW_IMAGES, fitting_batch(1 + per_image // 6, key[1], 256))
            size, is_whole = (
                max(few, fitting_batch(per_image, key[1], 256)),
                all(e.raw for e in network.ends),
            )
            facts = network.depth, is_whole, network.obstacle, self.rule_for(network)
            self._probes[key] = _Probe(size, n_kept, *facts)
        return self._probes[key]


def why_no_graphs(model: nn.Module, settings: GraphSettings, shape: Sequence[int]) -> str:
    """Empty if the model has graphs. Any depth but "auto" was asked for, and must work."""
    try:
        GraphExtractor(model, **settings.model_dump()).extract(torch.zeros(0, *shape))
    except UnsupportedModelError as error:
        if settings.depth != "auto":
            raise
        return str(error).rstrip(". ")
    return ""
