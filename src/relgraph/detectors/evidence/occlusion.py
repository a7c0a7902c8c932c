"""Hiding the region that a prediction rests on, and looking again."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from relgraph.detectors.evidence.heatmaps import CELLS

_WINDOW = 9  # cells, which is 63 of 224 pixels
_TIE = 1e-3


def look_again(model: nn.Module, images: Tensor, heatmaps: Tensor) -> Tensor:
    """The logits without the hottest window, and in a last column its share of the heat."""
    mask, share = hottest_window(heatmaps, images.shape[2:])
    logits = model(images.mean((2, 3), keepdim=True).where(mask[:, None], images))
    return torch.cat([logits.float(), share[:, None]], 1)


def hottest_window(heatmaps: Tensor, sides: torch.Size) -> tuple[Tensor, Tensor]:
    """A mask of each image's pixels, and the share of its heatmap that lies under it."""
    sums = functional.avg_pool2d(heatmaps[:, None], _WINDOW, 1, divisor_override=1).flatten(1)
    most = sums.amax(1)
    # The first of those that tie, so that rounding does not choose among them.
    place = (sums >= (1 - _TIE) * most[:, None]).byte().argmax(1)
    covered = []
    for start, side in zip(
        (place // (room := CELLS - _WINDOW + 1), place % room), sides, strict=True
    ):
        offsets = (torch.arange(side).to(heatmaps) + 0.5) * CELLS / side - start[:, None]
        covered.append((offsets >= 0) & (offsets < _WINDOW))
    share = most / heatmaps.sum((1, 2)).clamp_min(1e-30)
    return covered[0][:, :, None] & covered[1][:, None], share.float()
