"""Which of the dearer kinds of evidence earn their cost on a model."""

from collections.abc import Sequence, Set

import torch
from torch import nn

from relgraph.detectors.evidence.heatmaps import has_grad_cam, relevance_depth
from relgraph.detectors.settings import IF_POSSIBLE
from relgraph.errors import UnsupportedModelError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.runtime import undisturbed

_SMALLEST_TO_OCCLUDE = 64
_HEATMAPS = {"occlusion", "grad-cam"}


def worthwhile(model: nn.Module, shape: Sequence[int], wishes: Set[str]) -> Set[str]:
    """Graphs on a dense network. On large images, occlusion by relevance, or else by Grad-CAM."""
    found = {"graphs"} if "graphs" in wishes and _is_dense(model, shape) else set()
    is_large = min(shape[1:]) >= _SMALLEST_TO_OCCLUDE
    for kind, has_heatmap in (("occlusion", relevance_depth), ("grad-cam", has_grad_cam)):
        is_wanted = kind + IF_POSSIBLE in wishes or (is_large and wishes & _HEATMAPS)
        if is_wanted and has_heatmap(model, shape):
            found |= {kind + IF_POSSIBLE, *[kind] * (is_large and not found & _HEATMAPS)}
    return wishes & found


@undisturbed()
def _is_dense(model: nn.Module, shape: Sequence[int]) -> bool:
    try:
        (end,) = GraphExtractor(model, "head").trace(torch.zeros(1, *shape)).network.ends
    except UnsupportedModelError:
        return False
    return end.raw
