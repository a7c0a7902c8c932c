"""Logistic regression on standardised features, with its penalty tuned inside the fit part."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from relgraph.detectors.evidence.inputs import Examples
from relgraph.detectors.statistics.ranking import auroc

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from sklearn.linear_model import LogisticRegression

Features: TypeAlias = "np.ndarray | csr_array"
_INVERSE_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_UNTUNED = 1e-2
_FOLDS = 4


def fit_logistic(examples: Examples) -> dict[str, np.ndarray]:
    features, columns, mean, scale = _standardise(examples.features)
    weights, bias, quality = np.zeros(len(columns)), 0.0, np.nan
    if len(columns):
        model, quality = _tune(features, examples.adversarial, examples.folds(_FOLDS) == 0)
        _fit(model, features, examples.adversarial)
        weights = model.coef_[0] / scale
        bias = model.intercept_[0] - weights @ mean
    fitted = {"columns": columns, "weights": weights.astype(np.float64), "bias": np.array(bias)}
    return fitted | {"validation": np.array(quality)}


def logistic_score(features: Features, fitted: dict[str, np.ndarray]) -> np.ndarray:
    weights = np.zeros(features.shape[1])
    weights[fitted["columns"]] = fitted["weights"]
    return np.asarray(features @ weights + fitted["bias"])


def _standardise(features: Features) -> tuple[Features, np.ndarray, np.ndarray, np.ndarray]:
    """Drop constant columns and scale the others. Sparse features are not centred."""
    features = features.astype(np.float32)
    if isinstance(features, np.ndarray):
        columns = np.flatnonzero(np.ptp(features, axis=0) > 0)
        features = features.take(columns, axis=1)
        mean, scale = features.mean(0), features.std(0) + 1e-12
        features -= mean
        features /= scale
        return features, columns, mean, scale
    squares = np.bincount(features.indices, features.data.astype(float) ** 2, features.shape[1])
    columns = np.flatnonzero(squares > 1e-24)
    features, scale = features[:, columns], np.sqrt(squares[columns] / features.shape[0])
    features.data /= scale[features.indices]
    return features, columns, np.zeros(len(columns)), scale


def _tune(
    features: Features, adversarial: np.ndarray, held_back: np.ndarray
) -> tuple[LogisticRegression, float]:
    """Weaken the penalty, from warm starts, until AUROC on the held-back fold falls twice."""
    from sklearn.linear_model import LogisticRegression  # takes a second, which a scan is spared

    model = LogisticRegression(C=_UNTUNED, class_weight="balanced", max_iter=200, warm_start=True)
    if any(len(np.unique(adversarial[rows])) < 2 for rows in (held_back, ~held_back)):
        return model, np.nan
    training, validation, truth = features[~held_back], features[held_back], adversarial[held_back]
    best = -np.inf, 0, np.empty(0), np.empty(0)
    for index, inverse_penalty in enumerate(_INVERSE_PENALTIES):
        _fit(model.set_params(C=inverse_penalty), training, adversarial[~held_back])
        scores = model.decision_function(validation)
        quality = auroc(scores[~truth], scores[truth])
        if quality > best[0]:
            best = quality, index, model.coef_.copy(), model.intercept_.copy()
        elif index >= best[1] + 2:
            break
    model.coef_, model.intercept_ = best[2:]
    return model.set_params(C=_INVERSE_PENALTIES[best[1]]), best[0]


def _fit(model: LogisticRegression, features: Features, adversarial: np.ndarray) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "lbfgs failed to converge")
        model.fit(features, adversarial)
