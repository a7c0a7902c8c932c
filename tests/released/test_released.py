"""Files as each release wrote them. Never write them anew: a new format gets a new folder.

They come from one small run on scikit-learn's digits (Alpaydin and Kaynak, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from relgraph import GraphExtractor, Guard, load_model, open_graphs
from relgraph.attacks.store import open_adversarial_set


@pytest.mark.parametrize("version", ["v1"])
def test_released_files_open_and_mean_the_same(version):
    folder = Path(__file__).with_name(version)
    model = load_model(folder / "model.safetensors", factory=f"{folder}/nets.py:build")
    copies, stored = (
        open_adversarial_set([folder / "attack.zip"]),
        open_graphs(folder / "graphs.zip"),
    )
    for table in (copies, stored.table):
        assert all(len(table.read(name)) == len(copies) > 20 for name in table.columns)

    graphs = GraphExtractor(model, "all")(copies.read("image"))
    np.testing.assert_array_equal(graphs.prediction, copies.read("prediction"))
    # Another CPU's rounding may swap an edge at a cutoff.
    for name in ("degree", "importance", "outer_edges"):
        assert np.isclose(getattr(graphs, name), getattr(stored, name), 1e-3).mean() > 0.99

    verdicts = Guard.load(folder / "guard.safetensors", model).scan(copies.read("image"))
    expected = pd.read_csv(folder / "verdicts.csv")
    assert np.isclose(verdicts.score, expected.score, atol=0.01).mean() > 0.9
    assert (verdicts.flagged == expected.flagged).mean() > 0.9
