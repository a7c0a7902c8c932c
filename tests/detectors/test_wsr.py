import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

from relgraph.detectors.evidence.inputs import Examples, Measured
from relgraph.detectors.paper.wsr import Wsr1, Wsr2
from relgraph.errors import UndefinedDetectorError


def literal_wsr(examples, z, c, shared):
    def sets(rows):
        own = [
            examples.features[rows & (examples.predictions == k)] for k in range(examples.n_classes)
        ]
        return [s if len(s) else examples.features[rows] for s in own], [len(s) > 0 for s in own]

    benign, has_benign = sets(~examples.adversarial & (examples.predictions == examples.labels))
    attacked, has_attacked = sets(examples.adversarial)
    lowered = [
        set(np.flatnonzero(a.mean(0) < b.mean(0))) for a, b in zip(attacked, benign, strict=True)
    ]
    nodes = set(range(len(z)))
    if shared:
        for k in range(examples.n_classes):
            nodes &= lowered[k] if has_benign[k] and has_attacked[k] else nodes
        if not nodes:
            return None
    else:
        nodes = lowered[c] or nodes
    sums = [
        sum(wasserstein_distance([z[j]], s[c][:, j]) for j in nodes) + 1e-7
        for s in (benign, attacked)
    ]
    return sums[0] / sums[1]


@given(
    n_classes=st.integers(2, 4),
    n_rows=st.integers(2, 60),
    n_nodes=st.integers(1, 6),
    spread=st.sampled_from([1, 4, 300]),
    kind=st.sampled_from([Wsr1, Wsr2]),
    seed=st.integers(0, 999),
)
def test_wsr_equals_scipys_distances(n_classes, n_rows, n_nodes, spread, kind, seed):
    rng = np.random.default_rng(seed)
    predictions, attacks = rng.integers(n_classes, size=n_rows), np.arange(n_rows) % 2
    labels = np.where(np.arange(n_rows) % 7 == 6, -1, predictions)
    degrees = rng.integers(-spread, spread + 1, (n_rows, n_nodes))
    examples = Examples(
        degrees, predictions, labels, attacks > 0, attacks, np.arange(n_rows), n_classes
    )
    new = Measured(rng.integers(-2 * spread, 2 * spread, (8, n_nodes)), np.arange(8) % n_classes)
    rows = zip(new.features, new.predictions, strict=True)
    expected = [literal_wsr(examples, z, c, kind is Wsr1) for z, c in rows]
    if expected[0] is None:
        with pytest.raises(UndefinedDetectorError, match="S is empty"):
            kind().fit(examples, 0)
    else:
        np.testing.assert_allclose(kind().score(new, kind().fit(examples, 0)), expected, rtol=1e-5)


def test_the_tables_do_not_grow_with_the_reference_sets_and_the_note_counts_pooled_classes():
    def fit(n_rows):
        rng = np.random.default_rng(0)
        classes, attacks = rng.integers(2, size=n_rows), np.arange(n_rows) % 2
        degrees = rng.integers(5, size=(n_rows, 3)) - attacks[:, None]
        return Wsr1().fit(
            Examples(degrees, classes, classes, attacks > 0, attacks, np.arange(n_rows), 4), 0
        )

    small, large = fit(400), fit(40_000)
    assert {k: v.shape for k, v in small.items()} == {k: v.shape for k, v in large.items()}
    # Uniform on 5 values, the mean distance is 1.6 to itself and 1.8 when shifted by one.
    np.testing.assert_allclose(large["ratios"], [1.6 / 1.8, 1.8 / 1.6], rtol=0.01)
    assert Wsr1().note(large).startswith("|S| = 3; Ub/Ua = 0.8")
    assert Wsr1().note(large).endswith("; 2 classes pooled")
