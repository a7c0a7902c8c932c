"""Ridge regression whose every prediction comes from the folds that did not see that row."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

FOLDS = 4


class Ridge(NamedTuple):
    out_of_fold: Tensor
    weights: Tensor
    """The mean of the folds', as is the `bias`."""
    bias: Tensor


def fit_ridge(
    block: Tensor, targets: Tensor, shares: Tensor, folds: Tensor, penalty: float
) -> Ridge:
    """On standardised columns. `targets` is (rows × outputs), and `shares` weighs the rows."""
    centred = block - (mean := block.mean(0))
    spread = centred.square().mean(0).sqrt()
    scale, balance = spread + 1e-3 * spread.mean() + 1e-12, shares.sqrt()[:, None]
    # The constant column is large, so that the penalty hardly touches the intercept.
    rows = functional.pad(centred.div_(scale), (0, 1), value=10.0).mul_(balance)
    parts = [(rows[folds == fold], (targets * balance)[folds == fold]) for fold in range(FOLDS)]
    # numpy sees that the product is symmetric, and does half the work.
    grams = [torch.from_numpy(part.numpy().T @ part.numpy()) for part, _ in parts]
    moments = [part.T @ target for part, target in parts]
    whole = sum(grams) + penalty * len(rows) * torch.eye(rows.shape[1])
    readings, weights = torch.zeros_like(targets), torch.zeros_like(moments[0])
    for fold, (part, _) in enumerate(parts):
        factor = torch.linalg.cholesky(whole - grams[fold])
        solution = torch.cholesky_solve(sum(moments) - moments[fold], factor)
        readings[folds == fold] = part @ solution / balance[folds == fold]
        weights += solution / FOLDS
    slopes = weights[:-1] / scale[:, None]
    return Ridge(readings, slopes, 10 * weights[-1] - mean @ slopes)
