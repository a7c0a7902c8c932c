"""One detector for every attack."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, as_tensor

from relgraph.detectors.base import Detector, Hurdle, State
from relgraph.detectors.baselines.mahalanobis import fit_gaussians
from relgraph.detectors.built_in import FusedSettings, FusedWithoutGraphsSettings
from relgraph.detectors.evidence.inputs import Batch, Examples, Measured, Reference
from relgraph.detectors.fused import opinion
from relgraph.detectors.fused.features import (
    OPINION,
    VETO,
    AnyBatch,
    fused_blocks,
)
from relgraph.detectors.fused.floor import fit_floor, with_floor
from relgraph.detectors.fused.reading import Reading
from relgraph.detectors.fused.reasons import fit_reasons
from relgraph.detectors.fused.ridge import FOLDS
from relgraph.detectors.fused.stacking import fit_stack
from relgraph.detectors.fused.veto import Veto, fit_veto, has_veto, veto_scores
from relgraph.detectors.statistics.conformal import RATE
from relgraph.errors import UndefinedDetectorError

# Flagging a wrong prediction does less harm than flagging a right one. At full weight, the model's
# mistakes teach that any noise beside a doubtful witness is an attack.
_WEIGHT_OF_A_MISTAKE = 0.7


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
        read = Reading(examples.features, verdicts, {})
        fitted, scores = fit_stack(read.summary, read.wide(), adversarial, weights, folds, seed)
        fitted |= fit_floor(read.doubts[is_clean], scores[~adversarial & ~is_mistake])
        fitted |= fit_reasons(replace(read, fitted=fitted), as_tensor(is_clean))
        scores = with_floor(scores, read.doubts, fitted)
        if VETO in examples.features:
            assert examples.least_odds is not None
            doubts = as_tensor(examples.features[VETO])[:, 0]
            roles = as_tensor(is_clean), ~is_mistake & ~adversarial, adversarial
            odds = as_tensor(examples.least_odds)
            fitted |= fit_veto(scores, doubts, odds, *roles, examples.most_veto_share)
            scores = scores.maximum(veto_scores(doubts, fitted))
        threshold = np.quantile(scores.numpy()[is_clean], 1 - RATE)
        fitted["missed"] = (scores[adversarial] <= float(threshold)).float().mean()
        return {name: tensor.numpy() for name, tensor in (fitted | probe).items()}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return Reading.of(measured.features, fitted).scores.numpy()

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        return Reading.of(self.measure(inputs, prepared), fitted).scores

    def hurdles(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> list[Hurdle]:
        read = Reading.of(self.measure(inputs, prepared), fitted)
        learnt = Hurdle(read.learnt_scores(read.columns), read.witness_logits, is_the_score=True)
        return [learnt, *(Veto().hurdles(inputs, prepared, fitted) if has_veto(fitted) else ())]

    def note(self, fitted: State) -> str:
        if not has_veto(fitted):
            return ""
        return f"the robust witness has {fitted['veto/share']:.0%} of the false alarms"


class FusedWithoutGraphs(FusedWithoutGraphsSettings, Fused):
    """The same code on forward passes of the model alone: no relevance, and no witness."""
