"""What `fused` reads from its witness, in differentiable torch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, as_tensor
from torch.nn import functional

from relgraph.detectors.evidence.inputs import Examples
from relgraph.detectors.fused.features import OPINION
from relgraph.detectors.fused.ridge import fit_ridge
from relgraph.detectors.statistics.ranking import classifies

_PENALTY = 0.2
_LOGIT_OF_A_LABEL = 10.0


def fit_probe(
    examples: Examples, is_clean: np.ndarray, folds: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """A linear probe, unless the witness gives logits already, and each row's logits.

    It also learns the true classes of changed and attacked copies, and so sees through some.
    """
    outputs, labels = examples.features[OPINION], examples.labels
    if classifies(outputs[is_clean], labels[is_clean], examples.n_classes):
        return {}, as_tensor(outputs)
    targets = _LOGIT_OF_A_LABEL * functional.one_hot(as_tensor(labels).long(), examples.n_classes)
    probe = fit_ridge(as_tensor(outputs), targets, torch.ones(len(labels)), folds, _PENALTY)
    return {"probe/weights": probe.weights, "probe/bias": probe.bias}, probe.out_of_fold


def probed(outputs: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    if "probe/weights" not in fitted:
        return outputs
    return outputs @ fitted["probe/weights"] + fitted["probe/bias"]


def disagreement(logits: Tensor, verdicts: Tensor) -> Tensor:
    """How far the witness doubts the prediction, and whether other looks lean the witness's way.

    `logits` is the model's, on each input and then on its views and occlusions. Those move a
    mistake in any direction, and an attacked input back towards its true class.
    """
    own, beliefs = logits[:, 0], verdicts.log_softmax(1)
    predicted = own.argmax(1, keepdim=True)
    support = beliefs.gather(1, predicted)
    best_other, rival = beliefs.scatter(1, predicted, -torch.inf).max(1, keepdim=True)
    pair = logits.gather(
        2, torch.cat([predicted, rival], 1)[:, None].expand(-1, logits.shape[1], 2)
    )
    leads = pair[..., 0] - pair[..., 1]
    drift = (logits.mean(1) - own) * (beliefs.exp() - own.softmax(1))
    columns = [
        support.asinh(),
        support - best_other,
        (support - best_other).asinh(),
        beliefs.amax(1),
        -(beliefs.exp() * beliefs).sum(1),
        # The two classes' ranks, each with the other network. Soft, so that rounding moves neither.
        (4 * (beliefs - support)).sigmoid().sum(1).log(),
        (4 * (own - own.gather(1, rival))).sigmoid().sum(1).log(),
        leads[:, 0].asinh(),
        (leads[:, 1:] - leads[:, :1]).asinh(),
        drift.sum(1).asinh(),
    ]
    return torch.column_stack(columns)
