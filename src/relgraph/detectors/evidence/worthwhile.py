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


def worthwhile(model: nn.Module, shape: Sequence[int], wishes: Set[str]) -> Set[str]:
    """Graphs on a dense network. On large images, occlusion by relevance, or else by Grad-CAM."""
    if not wishes:
        return set()
    maps = {"occlusion": relevance_depth(model, shape), "grad-cam": has_grad_cam(model, shape)}
    possible = [kind for kind in maps if maps[kind]]
    found = {kind + IF_POSSIBLE for kind in possible}
    found.update(possible[:1] if min(shape[1:]) >= _SMALLEST_TO_OCCLUDE else ())
    return wishes & (found | {"graphs"} if _is_dense(model, shape) else found)


@undisturbed()
def _is_dense(model: nn.Module, shape: Sequence[int]) -> bool:
    try:
        (end,) = GraphExtractor(model, "head").trace(torch.zeros(1, *shape)).network.ends
    except UnsupportedModelError:
        return False
    return end.raw
