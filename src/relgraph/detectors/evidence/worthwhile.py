"""Which of the dearer kinds of evidence earn their cost on a model."""

from collections.abc import Sequence

import torch
from torch import nn

from relgraph.detectors.evidence.heatmaps import has_grad_cam, relevance_depth
from relgraph.errors import UnsupportedModelError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.runtime import undisturbed


def worthwhile(model: nn.Module, shape: Sequence[int]) -> set[str]:
    """Graphs on a dense network, and occlusion by relevance, or else by Grad-CAM."""
    found = {"graphs"} if _is_dense(model, shape) else set()
    if relevance_depth(model, shape):
        return found | {"occlusion"}
    return found | {"grad-cam"} if has_grad_cam(model, shape) else found


@undisturbed()
def _is_dense(model: nn.Module, shape: Sequence[int]) -> bool:
    try:
        (end,) = GraphExtractor(model, "head").trace(torch.zeros(1, *shape)).network.ends
    except UnsupportedModelError:
        return False
    return end.raw
