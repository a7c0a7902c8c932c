"""From images to evidence. A guard, an attacker and the pipeline's stages all run this."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from relgraph.detectors.evidence.heatmaps import grad_cam, relevance_depth, relevance_map
from relgraph.detectors.evidence.occlusion import look_again
from relgraph.detectors.evidence.sets import Evidence
from relgraph.detectors.evidence.texture import texture
from relgraph.detectors.settings import LOOKS
from relgraph.detectors.witness.networks import Witness
from relgraph.errors import UnsupportedModelError
from relgraph.graphs.collection import Graphs, layer_activations
from relgraph.graphs.extractor import GraphExtractor, Trace
from relgraph.graphs.layout import Layout
from relgraph.graphs.overlap import edge_overlap
from relgraph.graphs.settings import GraphSettings
from relgraph.graphs.tracing.activations import ActivationRecorder, pool
from relgraph.models.networks import Classifier
from relgraph.runtime import device_of, undisturbed
from relgraph.runtime.borrowing import for_evaluation
from relgraph.runtime.precision import exact_float32
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import MemoryTable, OnDemand, SideBySide, Table
from relgraph.views.comparison import Comparison
from relgraph.views.drawing import draw_views, keyed_generators
from relgraph.views.settings import OF_ACTIVATIONS, STATISTICS, View

if TYPE_CHECKING:
    from relgraph.detectors.fitted import FittedDetector

_FEWEST_TO_SHARE_COSTS = 4


@dataclass(frozen=True)
class EvidenceExtractor:
    """Works out what `needs` asks for, and no more: without "graphs", it takes any model."""

    model: Classifier
    needs: Collection[str]
    graph: GraphSettings
    views: Sequence[View] = ()
    key: bytes = field(default=b"", repr=False)
    witness: Witness | None = None
    heatmap_depth: int | None = None
    """How many weighted layers relevance passes for "occlusion"."""

    def for_images_of(self, shape: Sequence[int]) -> Self:
        """With its `heatmap_depth`, which a guard then keeps whatever rules are added later."""
        depth = relevance_depth(self.model, shape) if "occlusion" in self.needs else None
        return replace(self, heatmap_depth=depth)

    @undisturbed()
    def __call__(self, images: Tensor) -> Evidence:
        # One forward pass serves both the heatmap and the activations.
        shares = self.heatmap_depth and "graphs" not in self.needs and len(images)
        trace = self._relevance.trace(images, pool) if shares else None
        evidence = self.without_views(images, trace)
        if not (columns := self.further(images, evidence.table, Stopwatch(), trace)):
            return evidence
        return replace(evidence, table=SideBySide(evidence.table, MemoryTable(columns)))

    @undisturbed()
    def further(
        self, images: Tensor, originals: Table, timed: Stopwatch, trace: Trace | None = None
    ) -> dict[str, np.ndarray]:
        """The columns beyond the images' own graphs and activations, which `originals` has."""
        columns: dict[str, np.ndarray] = {}
        if "views" in self.needs:
            with timed("views", len(images)):
                columns |= self.compare_views(images, originals)
        # A blank image gives a batch without rows its columns.
        given = images if len(images) else images.new_zeros(1, *images.shape[1:])
        for name in (name for name in LOOKS if name in self.needs):
            with timed(name, len(images)):
                found = self.look(name, given.to(device_of(self.model)), trace)
                columns[name] = found.cpu().numpy()[: len(images)]
        return columns

    def look(self, name: str, images: Tensor, trace: Trace | None = None) -> Tensor:
        """One of `LOOKS`. Gradients pass, as if the hidden window stood still."""
        if name == "texture":
            return texture(images)
        if name == "opinion":
            assert self.witness is not None
            return self.witness(images)
        return look_again(for_evaluation(self.model), images, self.heatmaps(name, images, trace))

    def heatmaps(self, name: str, images: Tensor, trace: Trace | None = None) -> Tensor:
        """Those that "occlusion" or "grad-cam" goes by."""
        if name == "grad-cam":
            heatmaps = grad_cam(for_evaluation(self.model), images)
        else:
            heatmaps = relevance_map(self._relevance, images, trace) if self.heatmap_depth else None
        if heatmaps is None:
            raise UnsupportedModelError(f"this model has no heatmap for the evidence `{name}`")
        return heatmaps

    def without_views(self, images: Tensor, trace: Trace | None = None) -> Evidence:
        @undisturbed()
        def node_activations() -> np.ndarray:
            return self.graphs.trace(images).network.node_activations().cpu().numpy()

        later = {"node_activations": node_activations, "image": lambda: images.cpu().numpy()}
        if "graphs" not in self.needs:
            recorder = self.activations
            columns = (
                recorder.columns([trace.tape], images.shape[1:]) if trace else recorder(images)
            )
            return Evidence(OnDemand(MemoryTable(columns), later), None, self.model)
        graphs = self.graphs.extract(images, self.activations)
        return Evidence(OnDemand(graphs.table, later), graphs.layout, self.model)

    def compare_views(self, images: Tensor, originals: Table) -> dict[str, np.ndarray]:
        """The columns that compare `images` with their views."""
        count, device = len(images), device_of(self.model)
        generators, images = keyed_generators(images, self.key), images.to(device)
        with exact_float32():
            drawn = list(draw_views(images, self.views, generators)) if count else [images]
        together = self.without_views(torch.cat(drawn))
        tables = [
            together.table.select(np.arange(count) + at * count) for at in range(len(self.views))
        ]
        original, *views = (_Tensors(t, together.layout, self) for t in (originals, *tables))
        comparison = Comparison(original, views)
        names = STATISTICS if "graphs" in self.needs else OF_ACTIVATIONS
        return {f"view_{name}": getattr(comparison, name).cpu().numpy() for name in names}

    def predict_and_score(
        self, fitted: "FittedDetector", batches: Iterable[Tensor]
    ) -> tuple[np.ndarray, np.ndarray]:
        predictions, scores = [np.empty(0, np.int64)], [np.empty(0)]
        for images in filter(len, batches):
            with undisturbed():  # and not around a user's generator, which keeps its own settings
                for evidence in map(self, images.split(self.batch_size(images.shape[1:]))):
                    predictions.append(evidence.table.read("prediction"))
                    scores.append(fitted.score(evidence))
        return np.concatenate(predictions), np.concatenate(scores)

    def batch_size(self, shape: Sequence[int]) -> int:
        if "graphs" in self.needs:
            return self.graphs.batch_size(shape)
        # The recorder splits a batch by itself, and the rest is slow on very few images.
        size = self.activations.batch_size(shape)
        return 2 * size if size < _FEWEST_TO_SHARE_COSTS else size

    @cached_property
    def graphs(self) -> GraphExtractor:
        return GraphExtractor(self.model, **self.graph.model_dump())

    @cached_property
    def activations(self) -> ActivationRecorder:
        return ActivationRecorder(self.model)

    @cached_property
    def _relevance(self) -> GraphExtractor:
        """α = 1 leaves out the negative half, which costs as much and moves no window."""
        return GraphExtractor(self.model, self.heatmap_depth or "all", alpha=1)


@dataclass(frozen=True)
class _Tensors:
    """A batch's evidence on the model's device, as `Comparison` reads it."""

    table: Table
    layout: Layout | None
    extractor: EvidenceExtractor

    @property
    def activations(self) -> list[Tensor]:
        return list(map(self._tensor, layer_activations(self.table)))

    @property
    def degrees(self) -> Sequence[Tensor]:
        return torch.split(self._tensor(self._graphs.degree), self._graphs.layout.measured_sizes, 1)

    def overlap(self, other: Self) -> Tensor:
        return torch.from_numpy(edge_overlap(self._graphs, other._graphs))

    @cached_property
    def _graphs(self) -> Graphs:
        assert self.layout is not None
        return Graphs(self.table, self.layout, self.extractor.graphs.device)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device_of(self.extractor.model))
