"""One detector for every attack."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, as_tensor

from relgraph.attacks.threat import MISCLASSIFICATION
from relgraph.detectors.base import Detector, State
from relgraph.detectors.baselines.mahalanobis import fit_gaussians
from relgraph.detectors.built_in import FusedSettings, FusedWithoutGraphsSettings
from relgraph.detectors.evidence.inputs import Batch, Examples, Measured, Reference
from relgraph.detectors.fused import opinion
from relgraph.detectors.fused.features import (
    CHANGES,
    LEAD,
    LOGITS,
    OPINION,
    SUMMARY,
    AnyBatch,
    fused_blocks,
)
from relgraph.detectors.fused.floor import fit_floor, with_floor
from relgraph.detectors.fused.ridge import FOLDS
from relgraph.detectors.fused.stacking import Blocks, fit_stack, stack_score
from relgraph.detectors.statistics.conformal import RATE
from relgraph.errors import UndefinedDetectorError

# Flagging a wrong prediction does less harm than flagging a right one. At full weight, the model's
# mistakes teach that any noise beside a doubtful witness is an attack.
_WEIGHT_OF_A_MISTAKE = 0.7
Features = Mapping[str, np.ndarray | Tensor]


class Fused(FusedSettings, Detector):
    """Stacks whichever kinds of evidence it was fitted with."""

    def prepare(self, reference: Reference, seed: int) -> State:
        return fit_gaussians(reference)

    def measure(self, inputs: AnyBatch, prepared: State) -> dict[str, Tensor]:
        return fused_blocks(inputs, prepared, self.kinds)

    def fit(self, examples: Examples, seed: int) -> State:
        if examples.adversarial.all() or not examples.adversarial.any():
            raise UndefinedDetectorError("it needs both clean and attacked images")
        adversarial, folds = map(as_tensor, (examples.adversarial, examples.folds(FOLDS)))
        is_clean = np.zeros_like(examples.adversarial)
        is_clean[np.unique(examples.source_ids, return_index=True)[1]] = True
        is_clean &= ~examples.adversarial
        probe, verdicts = dict[str, Tensor](), None
        if OPINION in examples.features:
            probe, verdicts = opinion.fit_probe(examples, is_clean, folds)
        is_mistake = as_tensor(examples.predictions != examples.labels) & ~adversarial
        weights = torch.where(is_mistake, _WEIGHT_OF_A_MISTAKE, 1.0)
        levels = _levels(examples.features, verdicts)
        fitted, scores = fit_stack(*levels, adversarial, weights, folds, seed)
        doubts = _doubts(examples.features, verdicts)
        fitted |= fit_floor(doubts[is_clean], scores[~adversarial & ~is_mistake])
        scores = with_floor(scores, doubts, fitted)
        threshold = np.quantile(scores.numpy()[is_clean], 1 - RATE)
        fitted["missed"] = (scores[adversarial] <= float(threshold)).float().mean()
        return {name: tensor.numpy() for name, tensor in (fitted | probe).items()}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return _score(measured.features, fitted).numpy()

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        return _score(self.measure(inputs, prepared), fitted)


class FusedWithoutGraphs(FusedWithoutGraphsSettings, Fused):
    """The same code on forward passes of the model alone: no relevance, and no witness."""


def _score(blocks: Features, state: State) -> Tensor:
    device = as_tensor(blocks[SUMMARY]).device
    fitted = {name: torch.from_numpy(array).to(device) for name, array in state.items()}
    verdicts = opinion.probed(as_tensor(blocks[OPINION]), fitted) if OPINION in blocks else None
    scores = stack_score(*_levels(blocks, verdicts), fitted)
    return with_floor(scores, _doubts(blocks, verdicts), fitted)


def _doubts(blocks: Features, verdicts: Tensor | None) -> Tensor:
    """How little the witness backs the prediction, or without one, the model's own views."""
    if verdicts is None:
        return -as_tensor(blocks[LEAD])[:, 0]
    predicted = as_tensor(blocks[LOGITS])[:, : verdicts.shape[1]].argmax(1)
    return -MISCLASSIFICATION.margin(verdicts, predicted)


def _levels(blocks: Features, verdicts: Tensor | None) -> tuple[Tensor, Blocks]:
    """The summary, and the wide blocks in the order that stored fits have.

    `verdicts` are the witness's logits.
    """

    def wide() -> Blocks:
        for name in sorted(blocks.keys() - {SUMMARY, LEAD, LOGITS, OPINION}):
            yield name, as_tensor(blocks[name])
            if name in CHANGES:  # whose size tells as much as their direction
                yield f"{name}-size", as_tensor(blocks[name]).abs()

    summary = as_tensor(blocks[SUMMARY])
    if verdicts is not None:
        logits = as_tensor(blocks[LOGITS]).unflatten(1, (-1, verdicts.shape[1]))
        summary = torch.cat([summary, opinion.disagreement(logits, verdicts)], 1)
    return summary, wide()
