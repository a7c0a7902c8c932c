"""From images to evidence. A guard, an attacker and the pipeline's stages all run this."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.detectors.evidence.heatmaps import grad_cam, relevance_depth, relevance_map
from relgraph.detectors.evidence.occlusion import look_again
from relgraph.detectors.evidence.sets import Evidence
from relgraph.detectors.evidence.tensors import Tensors
from relgraph.detectors.evidence.texture import texture
from relgraph.detectors.robust.witness import RobustWitness
from relgraph.detectors.settings import LOOKS, OPINIONS
from relgraph.detectors.witness.networks import Witness
from relgraph.errors import UnsupportedModelError
from relgraph.graphs.extractor import GraphExtractor, Trace
from relgraph.graphs.resident import Resident
from relgraph.graphs.settings import GraphSettings
from relgraph.graphs.tracing.activations import ActivationRecorder, pool
from relgraph.models.networks import Classifier
from relgraph.runtime import device_of, undisturbed
from relgraph.runtime.borrowing import for_evaluation
from relgraph.runtime.precision import exact_float32
from relgraph.storage.tables import OnDemand, Table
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
    robust_witness: RobustWitness | None = None
    second_model: nn.Module | None = None
    """That of a detector which needs a "witness" of its own."""

    def for_images_of(self, shape: Sequence[int]) -> Self:
        """With its `heatmap_depth`, which a guard then keeps whatever rules are added later."""
        depth = relevance_depth(self.model, shape) if "occlusion" in self.needs else None
        return replace(self, heatmap_depth=depth)

    def __call__(self, images: Tensor) -> Evidence:
        return self.as_evidence(images, self.tensors(images))

    def as_evidence(self, images: Tensor, found: Tensors) -> Evidence:
        @undisturbed()
        def node_activations() -> np.ndarray:
            return self.graphs.trace(images).network.node_activations().cpu().numpy()

        later = {"node_activations": node_activations, "image": lambda: images.cpu().numpy()}
        return Evidence(OnDemand(found.table, later), found.layout, self.model, self.second_model)

    @undisturbed()
    def tensors(self, images: Tensor) -> Tensors:
        """The evidence, left on the model's device."""
        if not len(images):  # a blank image gives a batch without rows its columns
            blank = self.tensors(images.new_zeros(1, *images.shape[1:]))
            return replace(blank, table=blank.table.select(slice(0)))
        # One forward pass serves both the heatmap and the activations.
        shares = self.heatmap_depth and "graphs" not in self.needs
        trace = self._relevance.trace(images, pool) if shares else None
        own = self._without_views(images, trace)
        columns = cast(Resident, own.table).held
        for work in self.further(images, own.table, trace).values():
            columns = columns | work()
        return replace(own, table=Resident(columns))

    def further(
        self, images: Tensor, originals: Table, trace: Trace | None = None
    ) -> dict[str, Callable[[], dict[str, Tensor]]]:
        """The work for each need beyond the graphs and activations, which `originals` has."""

        def look(name: str) -> dict[str, Tensor]:
            return {name: self.look(name, images.to(device_of(self.model)), trace)}

        work = {"views": partial(self._compare_views, images, originals)}
        work |= {name: partial(look, name) for name in LOOKS}
        return {need: undisturbed()(each) for need, each in work.items() if need in self.needs}

    def look(self, name: str, images: Tensor, trace: Trace | None = None) -> Tensor:
        """One of `LOOKS`. Gradients pass, and tell how the hidden window would move."""
        if name == "texture":
            return texture(images)
        if name in OPINIONS:
            witness = self.witness if name == "opinion" else self.robust_witness
            assert witness is not None
            return witness(images)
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

    def _without_views(self, images: Tensor, trace: Trace | None = None) -> Tensors:
        device = device_of(self.model)
        if "graphs" not in self.needs:
            return Tensors(
                Resident(self.activations.on_device(images, trace.tape if trace else None)),
                None,
                device,
            )
        graphs = self.graphs.extract(images, self.activations, stays=True)
        return Tensors(graphs.table, graphs.layout, device, graphs.device)

    def _compare_views(self, images: Tensor, originals: Table) -> dict[str, Tensor]:
        """The columns that compare `images` with their views."""
        count, device = len(images), device_of(self.model)
        generators, images = keyed_generators(images, self.key), images.to(device)
        with exact_float32():
            together = self._without_views(
                torch.cat(list(draw_views(images, self.views, generators)))
            )
        rows = np.arange(len(together.table)).reshape(-1, count)
        views = [replace(together, table=together.table.select(own)) for own in rows]
        comparison = Comparison(replace(together, table=originals), views)
        names = STATISTICS if "graphs" in self.needs else OF_ACTIVATIONS
        return {f"view_{name}": getattr(comparison, name) for name in names}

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
        """α = 1 leaves out the negative half, which moves no window."""
        return GraphExtractor(
            self.model, self.heatmap_depth or "all", alpha=1, gamma=self.graph.gamma
        )
