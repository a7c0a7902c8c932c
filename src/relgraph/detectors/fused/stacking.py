"""A two-level learner: ridge readers of wide blocks, fitted out of fold, under small networks."""

import itertools
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.detectors.fused.ridge import FOLDS, fit_ridge
from relgraph.runtime import seeded

Blocks = Iterator[tuple[str, Tensor]]
"""Named wide features, each of which gets a reader. The summary goes to the networks as it is."""

_RIDGE = 0.03
_MEMBERS, _WIDTH = 2 * FOLDS, 64
_STEPS, _HALF_BATCH = 500, 64
_LEARNING_RATE, _WEIGHT_DECAY, _INPUT_NOISE = 1e-2, 0.7, 0.2
_N_LAYERS = 3
_OUTLIER = 30.0  # standard deviations; one that never varied must not decide alone


def fit_stack(
    summary: Tensor, wide: Blocks, adversarial: Tensor, weights: Tensor, folds: Tensor, seed: int
) -> tuple[dict[str, Tensor], Tensor]:
    """The state, and each row's score by the networks that did not see it."""
    share = adversarial.float().mean()
    balance, signs = torch.where(adversarial, 0.5 / share, 0.5 / (1 - share)), 2.0 * adversarial - 1
    fitted, columns = dict[str, Tensor](), [summary]
    for name, block in wide:
        reader = fit_ridge(block, signs[:, None], balance, folds, _RIDGE)
        fitted |= {f"{name}/weights": reader.weights[:, 0], f"{name}/bias": reader.bias[0]}
        columns.append(reader.out_of_fold)
    inputs = torch.cat(columns, 1)
    fitted["mean"], fitted["scale"] = inputs.mean(0), inputs.std(0) + 1e-6
    inputs, is_unseen = (
        _standardised(inputs, fitted),
        folds == torch.arange(_MEMBERS)[:, None] % FOLDS,
    )
    with seeded(seed), torch.enable_grad():
        # With very few rows, one fold may hold all those of a side.
        trained = _fit_networks(inputs, adversarial, weights * (1e-6 + ~is_unseen))
    fitted |= {name: parameter.detach() for name, parameter in trained.items()}
    return fitted, (_networks(inputs, fitted) * is_unseen).sum(0) / is_unseen.sum(0)


def stack_inputs(summary: Tensor, wide: Blocks, fitted: Mapping[str, Tensor]) -> Tensor:
    """The summary, and then a column for each wide block."""
    readings = [block @ fitted[f"{name}/weights"] + fitted[f"{name}/bias"] for name, block in wide]
    return torch.column_stack([summary, *readings])


def stack_score(inputs: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    return _networks(_standardised(inputs, fitted), fitted).mean(0)


def _standardised(inputs: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    return ((inputs - fitted["mean"]) / fitted["scale"]).clamp(-_OUTLIER, _OUTLIER)


def _networks(inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """(members × rows) logits."""
    for layer in range(_N_LAYERS):
        inputs = functional.silu(inputs) if layer else inputs
        inputs = inputs @ parameters[f"layer-{layer}/weights"] + parameters[f"layer-{layer}/bias"]
    return inputs[..., 0]


def _fit_networks(inputs: Tensor, adversarial: Tensor, chances: Tensor) -> dict[str, Tensor]:
    """`chances` is (members × rows). Each side fills half of every batch."""
    parameters = {}
    widths = [inputs.shape[1], *[_WIDTH] * (_N_LAYERS - 1), 1]
    for layer, (n_inputs, n_outputs) in enumerate(itertools.pairwise(widths)):
        parameters[f"layer-{layer}/weights"] = (
            torch.randn(_MEMBERS, n_inputs, n_outputs) / n_inputs**0.5
        )
        parameters[f"layer-{layer}/bias"] = torch.zeros(_MEMBERS, 1, n_outputs)
    trained = [parameter.requires_grad_() for parameter in parameters.values()]
    optimizer = torch.optim.AdamW(trained, weight_decay=_WEIGHT_DECAY, fused=True)
    sides = [
        torch.multinomial(chances * side, _STEPS * _HALF_BATCH, True).view(_MEMBERS, _STEPS, -1)
        for side in (~adversarial, adversarial)
    ]
    truth = torch.arange(2.0).repeat_interleave(_HALF_BATCH).expand(_MEMBERS, -1)
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / _STEPS)
        batch = inputs[torch.cat([side[:, step] for side in sides], 1)]
        logits = _networks(batch + _INPUT_NOISE * torch.randn_like(batch), parameters)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, truth).backward()
        optimizer.step()
    return parameters
