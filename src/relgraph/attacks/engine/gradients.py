"""One look at the model: the copies' margins, and the direction that lowers their losses."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from relgraph.attacks.engine.losses import Aim
from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.runtime.features import Outputs


@dataclass(frozen=True)
class Look:
    margins: Tensor
    direction: Tensor


def look(
    model: nn.Module,
    points: Tensor,
    aim: Aim,
    changes: RandomChanges | None = None,
    draws: int = 0,
    in_bfloat16: bool = False,
) -> Look:
    """The loss is the soft maximum over each copy and `draws` changed versions of it.

    Under a mean, the copy itself would run far ahead of its versions, which gives it away.
    """
    if in_bfloat16:
        try:
            with torch.autocast("cpu", torch.bfloat16):
                found = look(model, points, aim, changes, draws)
            if found.direction.sum().isfinite():
                return found
        except RuntimeError:  # not every operation has a kernel for it
            pass
    tracked = points.detach().requires_grad_()
    with torch.autocast("cpu", enabled=False):
        versions = [tracked, *(changes(tracked) for _ in range(draws) if changes)]
    # The concatenation is a copy, which a model may change in place.
    outputs = aim.outputs(model, torch.cat(versions))
    with torch.autocast("cpu", enabled=False):
        each = map(Outputs, *(values.split(len(points)) for values in outputs))
        loss = torch.stack([aim.losses(version) for version in each]).logsumexp(0).sum()
        (direction,) = torch.autograd.grad(-loss, tracked)
    return Look(aim.margins(outputs.logits[: len(points)].detach()), direction)
