"""Hiding the region that a prediction rests on, and looking again."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from relgraph.detectors.evidence.heatmaps import CELLS

_WINDOW = 9  # cells, which is 63 of 224 pixels
_TIE, _TEMPERATURE = 1e-3, 0.15


def look_again(model: nn.Module, images: Tensor, heatmaps: Tensor) -> Tensor:
    """The logits without the hottest window, and in a last column its share of the heat."""
    mask, share = hottest_window(heatmaps, images.shape[2:])
    hidden = (colour := images.mean((2, 3), keepdim=True)).where(mask[:, None], images)
    if heatmaps.requires_grad:
        cover = _soft_cover(heatmaps, images.shape[2:])
        hidden = hidden + (cover - cover.detach()) * (colour - images).detach()
    return torch.cat([model(hidden).float(), share[:, None]], 1)


def _soft_cover(heatmaps: Tensor, sides: torch.Size) -> Tensor:
    """Each pixel's chance to be hidden, if hotter windows were only likelier to be chosen."""
    sums = _window_sums(heatmaps)
    relative = sums / sums.detach().amax((2, 3), keepdim=True).clamp_min(1e-30)
    chances = (relative.flatten(1) / _TEMPERATURE).softmax(1).view_as(sums)
    cover = functional.conv_transpose2d(chances, chances.new_ones(1, 1, _WINDOW, _WINDOW))
    return functional.interpolate(cover, sides)


def _window_sums(heatmaps: Tensor) -> Tensor:
    return functional.avg_pool2d(heatmaps[:, None], _WINDOW, 1, divisor_override=1)


def hottest_window(heatmaps: Tensor, sides: torch.Size) -> tuple[Tensor, Tensor]:
    """A mask of each image's pixels, and the share of its heatmap that lies under it."""
    sums = _window_sums(heatmaps).flatten(1)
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
