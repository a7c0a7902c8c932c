"""The attack of someone who sees only predictions and flags.

It starts from an image of another class and walks towards its own. Each query changes a block and
narrows the change, and is kept if the prediction stays wrong (as in Chen et al. 2020, Sign Flip).
One walk avoids every flag on its way, and the other heeds flags only once it is within the budget.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from relgraph.adaptive.budget import Budget, squares
from relgraph.adaptive.defence import Best, Defence
from relgraph.attacks.engine.rows import Rows
from relgraph.attacks.geometry import per_image
from relgraph.attacks.threat import Norm
from relgraph.runtime import predict_logits

_FIRST_PACE, _SLOWEST_PACE, _FASTEST_PACE = 0.1, 0.004, 0.3
_AFTER_SUCCESS, _AFTER_FAILURE = 1.4, 0.85
_WITHOUT_A_BLOCK = 0.15


@dataclass(frozen=True)
class _Walk(Rows):
    rows: Tensor
    images: Tensor
    labels: Tensor
    places: Tensor
    changes: Tensor
    sizes: Tensor
    """Infinite until a start is found."""
    paces: Tensor
    """The share by which the next query narrows the change."""


def ask(
    defence: Defence, budget: Budget, images: Tensor, labels: Tensor, others: Tensor, queries: int
) -> Tensor:
    """Each image's copy that passed, or else one that was only misclassified, or else itself.

    `others` are clean images of the attacker's own.
    """
    best = Best(images, 0)
    for avoids_flags, count in ((False, queries - queries // 2), (True, queries // 2)):
        rows = best.is_open.nonzero()[:, 0]
        own, ones = images[rows], images.new_ones(len(rows))
        places = torch.rand(len(rows), 2).to(images) * 0.6 + 0.2
        walk = _Walk(rows, own, labels[rows], places, 0 * own, ones * torch.inf, ones * _FIRST_PACE)
        for _ in range(count):
            if len(walk.rows):
                walk = _step(defence, budget, walk, others, avoids_flags, best)
                walk = walk[best.is_open[walk.rows].nonzero()[:, 0]]
    return best.copies


def _step(
    defence: Defence, budget: Budget, walk: _Walk, others: Tensor, avoids_flags: bool, best: Best
) -> _Walk:
    has_start = walk.sizes.isfinite()
    fresh = others[torch.randint(len(others), (len(walk.rows),))] - walk.images
    sizes = (walk.sizes * (1 - walk.paces)).where(has_start, budget.widest(fresh))
    sizes = sizes.clamp_min(budget.size)
    changes = _varied(walk.changes, sizes, budget, avoids_flags).where(
        per_image(has_start, fresh), fresh
    )
    copies = budget.confined(walk.images, changes, sizes, walk.places)

    logits = predict_logits(defence.extractor.model, copies, len(copies))
    is_wrong, is_within = logits.argmax(1) != walk.labels.cpu(), (sizes <= budget.size).cpu()
    passes = is_wrong & (is_within | avoids_flags)
    scores = defence.scores_if_wrong(copies[passes], walk.labels[passes])
    passes[passes.clone()] = scores <= defence.fitted.threshold
    found = is_wrong & is_within
    best.offer(walk.rows[found], copies[found], (~passes[found]).float())

    is_kept = (passes if avoids_flags else is_wrong).to(sizes.device)
    paces = walk.paces * torch.where(is_kept, _AFTER_SUCCESS, _AFTER_FAILURE)
    return replace(
        walk,
        changes=changes.where(per_image(is_kept, changes), walk.changes),
        sizes=sizes.where(is_kept, walk.sizes),
        paces=paces.clamp(_SLOWEST_PACE, _FASTEST_PACE),
    )


def _varied(changes: Tensor, sizes: Tensor, budget: Budget, is_gentle: bool) -> Tensor:
    """With a random block of each at the whole size, or if gently, only pushed towards that."""
    count, channels, height, width = changes.shape
    top, left, scale, chance, push = torch.rand(5, count).to(changes)
    sides = (max(height, width) / 2) ** scale * (chance > _WITHOUT_A_BLOCK)
    corner = top * height - sides / 2, left * width - sides / 2
    mask = squares(changes, *corner, sides[:, None]) * per_image(
        push if is_gentle else push**0, changes
    )
    if budget.threat.norm is Norm.L2:
        reach = 2 * changes.flatten(1).square().mean(1).sqrt()
    else:
        reach = sizes.clamp_max(1)
    signs = (2 * torch.randint(2, (count, channels, 1, 1)) - 1).to(changes)
    return changes.lerp(signs * per_image(reach, changes), mask)
