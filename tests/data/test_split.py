import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from relgraph.data.split import Part, shuffle_splits, split_held_out

SHARES = {Part.FIT: 0.55, Part.CALIBRATION: 0.15, Part.TEST: 0.3}


@given(sizes=st.lists(st.integers(1, 200), min_size=2, max_size=6), seed=st.integers(0, 99))
def test_each_class_is_split_in_proportion(sizes, seed):
    labels, rng = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(seed)
    parts = split_held_out(labels, None, False, rng)
    for part, share in SHARES.items():
        counts = np.bincount(labels[parts == part], minlength=len(sizes))
        assert (np.abs(counts - share * np.array(sizes)) <= 1).all()
    half = labels[shuffle_splits(labels, np.zeros(len(labels), bool), rng)[1]][: len(labels) // 2]
    assert (
        np.abs(np.bincount(half, minlength=len(sizes)) - np.array(sizes) / 2) <= len(sizes)
    ).all()


def test_one_image_in_each_class_still_fills_every_part():
    parts = split_held_out(np.arange(1000), None, False, np.random.default_rng(0))
    assert all(abs(np.mean(parts == part) - share) < 0.05 for part, share in SHARES.items())
