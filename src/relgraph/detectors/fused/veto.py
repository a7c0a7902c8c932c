"""The robust witness's veto: a score of its own, which no other evidence can lower.

An input's score is the higher of the learner's and the veto's. Both are put on one scale, on which
the veto gets its share of the false alarms, so one calibration keeps the promise for the two.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from relgraph.attacks.threat import log_odds
from relgraph.detectors.base import Detector, Hurdle, State
from relgraph.detectors.evidence.inputs import Batch, Measured
from relgraph.detectors.settings import ROBUST_OPINION
from relgraph.detectors.statistics.conformal import RATE

_SHARES = (0.95, 0.9, 0.8, 0.65, 0.5)
# An attacker takes whichever way is easiest, and the way past the witness nearly always is.
_WEIGHTS_OF_FAILURES = 3, 1, 1
_RATES = (1.0, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01)  # at which the two scales are matched
_SLACK = 1e-5  # for sums that another device takes in another order
_LEAST_SLOPE = 0.1  # of the score, for each standard deviation of doubt


def doubts_of(logits: Tensor, predictions: Tensor) -> Tensor:
    """The witness's log-odds of its likeliest class other than the prediction.

    So a witness that is torn between many classes raises no alarm, however little it thinks of the
    predicted one. That saves the false alarms for the images that it can defend.
    """
    return log_odds(logits, logits.scatter(1, predictions[:, None], -torch.inf).argmax(1))


def has_veto(fitted: Mapping[str, object]) -> bool:
    return "veto/share" in fitted


def veto_scores(doubts: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    """Piecewise linear. Every term rises with the doubt, even once rounded."""
    knots, levels, slope = (fitted[f"veto/{name}"] for name in ("doubts", "scores", "slope"))
    scores = levels[0] + slope * (doubts - knots[len(knots) // 2])
    passed = (doubts[:, None] - knots[:-1]) / knots.diff().clamp_min(1e-6)
    return scores + (passed.clamp(0, 1) * levels.diff()).sum(1)


def least_scores(least_odds: np.ndarray, fitted: Mapping[str, np.ndarray]) -> np.ndarray:
    """What any wrong prediction scores at least, since its doubt is at least the label's odds."""
    scores = _scores_under(torch.as_tensor(least_odds), fitted).double().numpy()
    return np.asarray(scores - _SLACK * (1 + np.abs(scores)))


class Veto(Detector):
    """A fit's veto by itself, which is far cheaper to attack than the whole."""

    needs = frozenset({ROBUST_OPINION})

    def measure(self, inputs: Batch[np.ndarray | Tensor], prepared: State) -> Tensor:
        predictions = torch.as_tensor(inputs.logits).argmax(1)
        return doubts_of(torch.as_tensor(inputs.look(ROBUST_OPINION)), predictions)

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return _scores_under(torch.as_tensor(measured.features[:, 0]), fitted).numpy()

    def hurdles(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> list[Hurdle]:
        doubts = self.measure(inputs, prepared)
        # With the doubt's own gradient, since the scale may be nearly flat.
        scores = _scores_under(doubts.detach(), fitted) + (doubts - doubts.detach())
        return [Hurdle(scores, inputs.look(ROBUST_OPINION), is_the_score=True)]


def _scores_under(doubts: Tensor, fitted: Mapping[str, np.ndarray]) -> Tensor:
    own = {name: values for name, values in fitted.items() if name.startswith("veto/")}
    return veto_scores(doubts, {name: doubts.new_tensor(values) for name, values in own.items()})


def fit_veto(
    scores: Tensor,
    doubts: Tensor,
    least_odds: Tensor,
    is_clean: Tensor,
    is_correct: Tensor,
    adversarial: Tensor,
    most_share: float,
) -> dict[str, Tensor]:
    """Takes the share with the fewest failures, on the images whose least odds are known.

    Failures are correct images whose odds an attack can bring under the threshold, attacked copies
    that pass, and harmless copies that are flagged. Each kind counts as a share of its rows.
    """
    is_tried, rates = ~least_odds.isnan(), torch.tensor(_RATES)
    clean = is_clean & is_tried

    def at(share: float) -> dict[str, Tensor]:
        return {
            "veto/share": torch.tensor(share),
            "veto/doubts": doubts[clean].quantile(1 - share * rates),
            "veto/scores": scores[is_clean].quantile(1 - (1 - share) * rates),
            "veto/slope": _LEAST_SLOPE / doubts[clean].std(correction=0).clamp_min(1e-3),
        }

    def failures(fitted: dict[str, Tensor]) -> float:
        together = scores.maximum(veto_scores(doubts, fitted))
        threshold = together[clean].quantile(1 - RATE)
        kinds = [
            veto_scores(least_odds[clean & is_correct], fitted) <= threshold,
            together[is_tried & adversarial] <= threshold,
            together[is_tried & is_correct & ~is_clean] > threshold,
        ]
        weighted = zip(_WEIGHTS_OF_FAILURES, kinds, strict=True)
        return sum(
            weight * float(failed.float().mean()) for weight, failed in weighted if len(failed)
        )

    return min((at(share) for share in _SHARES if share <= most_share), key=failures)
