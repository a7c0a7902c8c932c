"""Where in an image a prediction comes from, and where one node's share of it does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from relgraph.detectors.evidence import heatmaps
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.occlusion import hottest_window
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.relevance.propagation import Passage
from relgraph.runtime import device_of, undisturbed

_METHODS = {"occlusion": "relevance", "grad-cam": "Grad-CAM"}


@dataclass(frozen=True)
class Heatmap:
    cells: np.ndarray
    method: str
    hidden: np.ndarray | None = None
    """A mask of the pixels that the guard hid, if it hides any."""


class Maps:
    def __init__(self, extractor: EvidenceExtractor, image: Tensor) -> None:
        """`image` is a batch of one."""
        self._extractor, self._model = extractor, extractor.model
        self._image = image.to(device_of(extractor.model))

    @undisturbed()
    def whole(self) -> Heatmap:
        """The one that the guard went by, or else the best that the model allows."""
        for kind in (kind for kind in _METHODS if kind in self._extractor.needs):
            cells = self._extractor.heatmaps(kind, self._image)
            mask = hottest_window(cells, self._image.shape[2:])[0]
            return Heatmap(cells[0].cpu().numpy(), _METHODS[kind], mask[0].cpu().numpy())
        if self._relevance is not None:
            found, method = heatmaps.relevance_map(self._relevance, self._image), "relevance"
        elif (by_grad_cam := heatmaps.grad_cam(self._model, self._image)) is not None:
            found, method = by_grad_cam, "Grad-CAM"
        else:
            found, method = self._gradient(), "the gradient"
        return Heatmap(found[0].cpu().numpy(), method)

    @undisturbed()
    def of_nodes(self, nodes: Sequence[int]) -> dict[int, np.ndarray]:
        """Of those that relevance can be followed from, all the way to the image."""
        if self._relevance is None:
            return {}
        network = self._extractor.graphs.trace(self._image).network
        owners = [layer.output for layer in network.layers] + network.ends
        passed = {rule.output.index for rule in self._relevance.trace(self._image).network.rules}
        places: dict[int, Passage] = {}
        for node, layer in zip(nodes, network.layout.layer_of(nodes), strict=True):
            if (owner := owners[layer]).index in passed:
                places[node] = owner.index, network.placement(owner).nodes == node
        found, size = list[np.ndarray](), self._relevance.batch_size(self._image.shape[1:])
        for start in range(0, len(places), size):
            some = list(places.values())[start : start + size]
            trace = self._relevance.trace(images := self._image.expand(len(some), -1, -1, -1))
            found += list(
                heatmaps.as_map(self._relevance.at_ends(trace, some), images).cpu().numpy()
            )
        return dict(zip(places, found, strict=True))

    @cached_property
    def _relevance(self) -> GraphExtractor | None:
        reaches_a_map = heatmaps.relevance_depth(self._model, self._image.shape[1:])
        return GraphExtractor(self._model, "auto", alpha=1) if reaches_a_map else None

    def _gradient(self) -> Tensor:
        with torch.enable_grad():
            top = self._model(tracked := self._image.clone().requires_grad_()).amax()
            (slope,) = (
                torch.autograd.grad(top, tracked, allow_unused=True)
                if top.requires_grad
                else [None]
            )
        return heatmaps.in_cells((0 * tracked.detach() if slope is None else slope).abs().sum(1))
