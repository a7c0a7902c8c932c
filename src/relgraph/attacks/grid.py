"""Putting copies on the grid of values that a saved file can hold."""

import torch
from torch import Tensor, nn

from relgraph.attacks.geometry import CLEARANCE, lengths, per_image
from relgraph.attacks.threat import Norm, Threat
from relgraph.storage.tables import Table

_USUAL_LEVELS = (255, 1023, 4095, 16383, 65535)
_OFF_GRID = 1e-6  # undoing a normalisation leaves this much
_SAMPLE = 64
_ENLARGEMENTS = (1.05, 1.15, 1.4, 2.0, 3.0, 6.0, 20.0, 100.0)
_BISECTIONS, _FITTING_BISECTIONS = 3, 12


def levels_of(images: Tensor, white: float | None = None) -> int | None:
    """The grid that images lie on: that of `white`, or of a usual depth. Other floats have none."""
    given = [int(white)] if white and white > 1 and white == int(white) else []
    for levels in (*given, *_USUAL_LEVELS):
        if (rounded(images, levels) - images).abs().max() < _OFF_GRID:
            return levels
    return None


def grid_of(images: Table, white: float | None = None) -> int | None:
    """As `levels_of`, judged by the first of them."""
    return levels_of(torch.tensor(images.select(slice(_SAMPLE)).read("image")), white)


def rounded(images: Tensor, levels: int | None) -> Tensor:
    return images if levels is None else (images * levels).round_().div_(levels)


@torch.no_grad()
def onto_grid(
    model: nn.Module, threat: Threat, sources: Tensor, copies: Tensor, classes: Tensor
) -> Tensor:
    """Rounds within the budget. A change whose success that undoes is enlarged until it is back."""
    if threat.levels is None or torch.equal(rounded(copies, threat.levels), copies):
        return copies
    changes = copies - sources

    def margins(points: Tensor, rows: Tensor) -> Tensor:
        return threat.criterion.margin(model(points.clone()), classes[rows])

    def enlarged(rows: Tensor, factors: Tensor) -> Tensor:
        return _within_budget(threat, sources[rows], changes[rows] * per_image(factors, changes))

    rows, low = torch.arange(len(copies), device=copies.device), copies.new_ones(len(copies))
    result, goal = enlarged(rows, low), -threat.confidence - CLEARANCE / 2
    if len(rows := rows[margins(result, rows) >= goal]):
        rows = rows[margins(copies[rows], rows) < -threat.confidence]
    high = torch.full_like(low, torch.inf)

    def attempt(rows: Tensor, factors: Tensor) -> Tensor:
        """Gives the rows that still fail."""
        works = margins(points := enlarged(rows, factors), rows) < goal
        result[rows[works]], high[rows[works]] = points[works], factors[works]
        low[rows[~works]] = factors[~works]
        return rows[~works]

    # Below this, the whole change would round to nothing.
    least = (0.5 / threat.levels / Norm.LINF.sizes(changes).clamp_min(1e-12)).clamp_min(1)
    for factor in _ENLARGEMENTS:
        rows = attempt(rows, factor * least[rows]) if len(rows) else rows
    if threat.eps is None and len(rows := high.isfinite().nonzero()[:, 0]):
        for _ in range(_BISECTIONS):
            attempt(rows, (low[rows] + high[rows]) / 2)
    return result


def _within_budget(threat: Threat, sources: Tensor, changes: Tensor) -> Tensor:
    if threat.eps is not None and threat.norm is Norm.L2:
        limit = lengths(changes).clamp_max(threat.eps)
        return rounded_at_length(sources, changes, limit, threat.levels)
    if threat.eps is not None and threat.norm is Norm.LINF:
        changes = changes.clamp(-threat.eps, threat.eps)
    return rounded((sources + changes).clamp_(0, 1), threat.levels)


def rounded_at_length(
    sources: Tensor, changes: Tensor, limit: Tensor, levels: int | None
) -> Tensor:
    """Rounding wipes a faint change out and lengthens a strong one, so it is scaled to fit."""

    def scaled(logarithm: Tensor) -> Tensor:
        factors = per_image(logarithm.exp2(), changes)
        return rounded(sources.addcmul(factors, changes).clamp_(0, 1), levels)

    logarithm, stride = torch.full_like(limit, -9.0), 14.0
    for _ in range(_FITTING_BISECTIONS):
        larger = logarithm + (stride := stride / 2)
        logarithm = larger.where(lengths(scaled(larger) - sources) <= limit, logarithm)
    return scaled(logarithm)
