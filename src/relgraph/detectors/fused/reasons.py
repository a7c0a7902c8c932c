"""Why `fused` gives an input its score, and whether it has met anything like that input."""

import math

import torch
from torch import Tensor

from relgraph.detectors.fused.reading import Reading

_BEYOND = 0.04  # standard deviations, as the mean over the texture's measures


def fit_reasons(reading: Reading, is_usual: Tensor) -> dict[str, Tensor]:
    """A usual clean image's inputs, and the range of textures among all fitted images."""
    fitted = {"usual": reading.columns[is_usual].mean(0)}
    if (texture := reading.block_of("texture")) is not None:
        fitted["textures"] = torch.stack([*texture.aminmax(dim=0), texture.std(0) + 1e-3])
    return fitted


def is_foreign(reading: Reading) -> Tensor | bool:
    """By texture alone, since a strong attack too makes the networks react as never before."""
    if "textures" not in reading.fitted or (texture := reading.block_of("texture")) is None:
        return False
    lowest, highest, spread = reading.fitted["textures"]
    excess: Tensor = (texture - texture.clamp(lowest, highest)).abs() / spread
    return excess.mean(1) > _BEYOND


def contributions(reading: Reading, rows: Tensor) -> dict[str, Tensor]:
    """Each kind's Shapley value. They add up to the score minus that of a usual clean image."""
    fitted, of_column = reading.fitted, reading.kinds
    kinds, own = list(dict.fromkeys(of_column)), reading.columns[rows]
    # Before version 4, only the means over all fitted inputs were kept.
    means = fitted["mean"], fitted.get("floor/centre", own.new_zeros(()))[None]
    usual = fitted.get("usual", torch.cat(means))
    is_in = (torch.arange(2 ** len(kinds))[:, None] >> torch.arange(len(kinds)) & 1).bool()
    is_own = is_in[:, None, list(map(kinds.index, of_column))].to(own.device)
    mixed = own.where(is_own, usual).flatten(0, 1)
    scores = reading.score(mixed).view(len(is_in), len(own))
    n_others = is_in.sum(1, keepdim=True) - is_in.long()
    n_alike = torch.tensor([math.comb(len(kinds) - 1, size) for size in range(len(kinds))])
    weights = (2.0 * is_in - 1) / (len(kinds) * n_alike[n_others])
    return dict(zip(kinds, weights.T.to(scores.device) @ scores, strict=True))
