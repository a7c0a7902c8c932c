"""The Wasserstein Sums Ratio (Nwaigwe et al. 2023)."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from relgraph.detectors.base import State
from relgraph.detectors.evidence.inputs import Batch, Examples, Measured
from relgraph.detectors.paper.regressions import DegreeRegression
from relgraph.detectors.paper.wasserstein import summed_distances, tabulate
from relgraph.errors import UndefinedDetectorError
from relgraph.storage.tensors import under_prefix, with_prefix

if TYPE_CHECKING:
    from torch import Tensor

_KINDS = ("benign", "adversarial")
_EPSILON = 1e-7


class Wsr2(DegreeRegression):
    """Σ W1(z_j, B_c^j) / Σ W1(z_j, A_c^j), over the nodes j whose degree attacks lower in class c.

    B_c holds the clean inputs correctly classified as c, and A_c those attacked into c.
    """

    shares_nodes: ClassVar[bool] = False

    def fit(self, examples: Examples, seed: int) -> State:
        members = _benign(examples), examples.adversarial
        if not members[0].any():
            raise UndefinedDetectorError("no clean image of the fit part is classified correctly")
        fitted: State = {}
        means, complete = [], np.ones(examples.n_classes, bool)
        for kind, rows in zip(_KINDS, members, strict=True):
            degrees, predictions = examples.features[rows], examples.predictions[rows]
            present = np.unique(predictions)
            sets = [degrees[predictions == c] for c in present] + [degrees]
            set_of_class = np.full(examples.n_classes, len(present))  # the pooled set
            set_of_class[present] = np.arange(len(present))
            complete &= set_of_class < len(present)
            means.append(np.array([subset.mean(0) for subset in sets])[set_of_class])
            fitted |= with_prefix(kind, tabulate(sets) | {"set_of_class": set_of_class})
        fitted["nodes"] = self._choose_nodes(means[1] < means[0], complete)
        fitted["n_pooled"] = np.array((~complete).sum())
        sums = _sums(examples, fitted)
        fitted["ratios"] = np.array(
            [sums[0][rows].mean() / sums[1][rows].mean() for rows in members]
        )
        return fitted

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        benign, adversarial = _sums(measured, fitted)
        return np.asarray(benign / adversarial)

    def surrogate(self, inputs: "Batch[Tensor]", prepared: State, fitted: State) -> "Tensor":
        """Each W1 as the hyperbola with the same asymptotes and the same lowest value."""
        degree, predictions = inputs.graphs.degree, inputs.logits.argmax(1).cpu().numpy()
        nodes, sums = degree.new_tensor(fitted["nodes"][predictions]), []
        for kind in _KINDS:
            tables = under_prefix(kind, fitted)
            last, sets = tables["offsets"][1:] - 1, tables["set_of_class"][predictions]
            means = tables["knots"][last] - tables["distances"][last]
            lowest = np.minimum.reduceat(tables["distances"], tables["offsets"][:-1])
            mean, floor = (
                degree.new_tensor(a.reshape(-1, degree.shape[1])[sets]) for a in (means, lowest)
            )
            sums.append((((degree - mean) ** 2 + floor**2 + 0.1).sqrt() * nodes).sum(1))
        return sums[0] / sums[1]

    def note(self, fitted: State) -> str:
        sizes, (clean, attacked) = fitted["nodes"].sum(1), fitted["ratios"]
        size = sizes[0] if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
        note = f"|S| = {size}; Ub/Ua = {clean:.3g}; Vb/Va = {attacked:.3g}"
        return note + (f"; {fitted['n_pooled']} classes pooled" if fitted["n_pooled"] else "")

    def _choose_nodes(self, lowered: np.ndarray, complete: np.ndarray) -> np.ndarray:
        if not self.shares_nodes:
            return np.asarray(lowered | ~lowered.any(1, keepdims=True))
        if not (shared := lowered[complete].all(0)).any():
            raise UndefinedDetectorError("S is empty: no node's degree is lowered in every class")
        return np.broadcast_to(shared, lowered.shape)


class Wsr1(Wsr2):
    """The same ratio, over the nodes whose degree attacks lower in every class."""

    shares_nodes: ClassVar[bool] = True


def _benign(examples: Examples) -> np.ndarray:
    return np.asarray(~examples.adversarial & (examples.predictions == examples.labels))


def _sums(measured: Measured, fitted: State) -> np.ndarray:
    references = [under_prefix(kind, fitted) for kind in _KINDS]
    sums = summed_distances(references, measured.features, measured.predictions, fitted["nodes"])
    return np.asarray(sums + _EPSILON)
