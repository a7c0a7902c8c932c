"""A two-level learner: ridge readers of wide blocks, fitted out of fold, under small networks."""

import itertools
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.detectors.base import State
from relgraph.errors import UndefinedDetectorError
from relgraph.runtime import seeded

Blocks = Iterator[tuple[str, Tensor]]
"""Named wide features, each of which gets a reader. The summary goes to the networks as it is."""

FOLDS = 4
_RIDGE = 0.03
_MEMBERS, _WIDTH = 4, 64
_STEPS, _HALF_BATCH = 500, 64
_LEARNING_RATE, _WEIGHT_DECAY, _INPUT_NOISE = 1e-2, 2.0, 0.2
_N_LAYERS = 3
_OUTLIER = 30.0  # standard deviations; one that never varied must not decide alone


def fit_stack(
    summary: Tensor, wide: Blocks, adversarial: Tensor, folds: Tensor, seed: int
) -> State:
    if adversarial.all() or not adversarial.any():
        raise UndefinedDetectorError("it needs both clean and attacked images")
    fitted: dict[str, Tensor] = {}
    columns = [summary]
    for name, block in wide:
        readings, fitted[f"{name}/weights"], fitted[f"{name}/bias"] = _fit_reader(
            block, adversarial, folds
        )
        columns.append(readings[:, None])
    inputs = torch.cat(columns, 1)
    fitted["mean"], fitted["scale"] = inputs.mean(0), inputs.std(0) + 1e-6
    with seeded(seed), torch.enable_grad():
        fitted |= _fit_networks(_standardised(inputs, fitted), adversarial)
    return {name: tensor.detach().numpy() for name, tensor in fitted.items()}


def stack_score(summary: Tensor, wide: Blocks, state: State) -> Tensor:
    fitted = {name: torch.from_numpy(array).to(summary.device) for name, array in state.items()}
    readings = [block @ fitted[f"{name}/weights"] + fitted[f"{name}/bias"] for name, block in wide]
    inputs = torch.cat([summary, torch.stack(readings, 1)], 1)
    return _networks(_standardised(inputs, fitted), fitted).mean(0)


def _standardised(inputs: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    return ((inputs - fitted["mean"]) / fitted["scale"]).clamp(-_OUTLIER, _OUTLIER)


def _fit_reader(block: Tensor, adversarial: Tensor, folds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's reading by the folds that did not see it, and the folds' mean weights and bias."""
    centred = block - (mean := block.mean(0))
    spread = centred.square().mean(0).sqrt()
    scale = spread + 1e-3 * spread.mean() + 1e-12
    share = adversarial.float().mean()
    balance = torch.where(adversarial, 0.5 / share, 0.5 / (1 - share)).sqrt()
    # The constant column is large, so that the penalty hardly touches the intercept.
    rows = functional.pad(centred.div_(scale), (0, 1), value=10.0).mul_(balance[:, None])
    targets = (2.0 * adversarial - 1) * balance
    parts = [(rows[folds == fold], targets[folds == fold]) for fold in range(FOLDS)]
    # numpy sees that the product is symmetric, and does half the work.
    grams = [torch.from_numpy(part.numpy().T @ part.numpy()) for part, _ in parts]
    moments = [part.T @ target for part, target in parts]
    whole = sum(grams) + _RIDGE * len(rows) * torch.eye(rows.shape[1])
    readings, weights = torch.zeros(len(rows)), torch.zeros(rows.shape[1])
    for fold, (part, _) in enumerate(parts):
        factor = torch.linalg.cholesky(whole - grams[fold])
        solution = torch.cholesky_solve((sum(moments) - moments[fold])[:, None], factor)[:, 0]
        readings[folds == fold] = part @ solution / balance[folds == fold]
        weights += solution / FOLDS
    return readings, weights[:-1] / scale, 10 * weights[-1] - (weights[:-1] / scale) @ mean


def _networks(inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """(members × rows) logits."""
    for layer in range(_N_LAYERS):
        inputs = functional.silu(inputs) if layer else inputs
        inputs = inputs @ parameters[f"layer-{layer}/weights"] + parameters[f"layer-{layer}/bias"]
    return inputs[..., 0]


def _fit_networks(inputs: Tensor, adversarial: Tensor) -> dict[str, Tensor]:
    parameters = {}
    widths = [inputs.shape[1], *[_WIDTH] * (_N_LAYERS - 1), 1]
    for layer, (n_inputs, n_outputs) in enumerate(itertools.pairwise(widths)):
        parameters[f"layer-{layer}/weights"] = (
            torch.randn(_MEMBERS, n_inputs, n_outputs) / n_inputs**0.5
        )
        parameters[f"layer-{layer}/bias"] = torch.zeros(_MEMBERS, 1, n_outputs)
    trained = [parameter.requires_grad_() for parameter in parameters.values()]
    optimizer = torch.optim.AdamW(trained, weight_decay=_WEIGHT_DECAY, fused=True)
    sides = inputs[~adversarial], inputs[adversarial]
    truth = torch.arange(2.0).repeat_interleave(_HALF_BATCH).expand(_MEMBERS, -1)
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / _STEPS)
        batch = torch.cat(
            [side[torch.randint(len(side), (_MEMBERS, _HALF_BATCH))] for side in sides], 1
        )
        logits = _networks(batch + _INPUT_NOISE * torch.randn_like(batch), parameters)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, truth).backward()
        optimizer.step()
    return parameters
