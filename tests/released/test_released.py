"""Files as each release wrote them. Never write them anew: a new format gets a new folder.

They come from small runs on scikit-learn's digits (Alpaydin and Kaynak, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from torchvision import transforms

from relgraph import GraphExtractor, Guard, load_model, open_graphs
from relgraph.attacks.store import AdversarialSet, open_adversarial_set
from tests.released import nets

V1 = Path(__file__).with_name("v1")


@pytest.fixture
def model():
    return load_model(V1 / "model.safetensors", factory=f"{V1}/nets.py:build")


@pytest.fixture
def copies():
    return open_adversarial_set([V1 / "attack.zip"])


def test_a_model_an_adversarial_set_and_graphs_mean_the_same(model, copies):
    stored = open_graphs(V1 / "graphs.zip")
    for table in (copies, stored.table):
        assert all(len(table.read(name)) == len(copies) > 20 for name in table.columns)

    graphs = GraphExtractor(model, "all")(copies.read("image"))
    np.testing.assert_array_equal(graphs.prediction, copies.read("prediction"))
    # Another CPU's rounding may swap an edge at a cutoff.
    for name in ("degree", "importance", "outer_edges"):
        assert np.isclose(getattr(graphs, name), getattr(stored, name), 1e-3).mean() > 0.99


@pytest.mark.parametrize(
    ("version", "resized"),
    [
        ("v1", lambda image: ImageOps.fit(image, (8, 8), Image.Resampling.BICUBIC)),
        ("v2", transforms.Compose([transforms.Resize(9), transforms.CenterCrop(8)])),
        ("v3", transforms.Compose([transforms.Resize(9), transforms.CenterCrop(8)])),
        ("v4", transforms.Compose([transforms.Resize(9), transforms.CenterCrop(8)])),
    ],
)
def test_a_guard_gives_its_old_verdicts(model, copies, tmp_path, version, resized):
    folder = V1.with_name(version)
    guard = Guard.load(folder / "guard.safetensors", model)
    guard.save(tmp_path / "newest")
    expected, image = (
        pd.read_csv(folder / "verdicts.csv"),
        Image.radial_gradient("L").resize((30, 20)),
    )
    image.save(tmp_path / "large.png")
    for own in (guard, Guard.load(tmp_path / "newest", model)):
        verdicts = own.scan(copies.read("image"))
        assert verdicts.flagged.equals(expected.flagged) and 0 < expected.flagged.mean() < 1
        assert verdicts.prediction.equals(expected.prediction)
        # Another CPU's rounding may swap an edge at a cutoff, which moves a few scores a little.
        gaps = (verdicts.score - expected.score).abs()
        assert gaps.median() < 1e-3 and gaps.max() < 0.05
        own.explain(copies.read("image")[0]).save(tmp_path / "why.html")
        assert "False alarms" in str(own.summary) and own.drift(verdicts).drifted
        assert (verdicts.reason != "")[verdicts.flagged].all()
        measured = own.evaluate(copies.read("image"), None, {"stored": AdversarialSet(copies)})
        assert measured.threats.caught[0] == verdicts.flagged.mean()
        found = own.read_image(tmp_path / "large.png")[0]
        np.testing.assert_array_equal(found, np.asarray(resized(image)) / np.float32(255))


@pytest.mark.parametrize(("version", "build"), [("v4", nets.shuffled), ("v5", nets.attending)])
def test_a_guards_graphs_keep_their_depth_rule_and_size(copies, tmp_path, version, build):
    file, images = V1.with_name(version) / build.__name__, copies.read("image")
    guard = Guard.load(file.with_suffix(".safetensors"), build())
    guard.save(tmp_path / "newest")
    for own in (guard, Guard.load(tmp_path / "newest", build())):
        gaps = (own.scan(images).score - pd.read_csv(file.with_suffix(".csv")).score).abs()
        assert gaps.median() < 0.01 and gaps.max() < 0.1


def test_a_certified_guard_keeps_its_verdicts_and_certificates(model, copies, tmp_path):
    folder, images = V1.with_name("v6"), copies.read("image")
    guard, expected = (
        Guard.load(folder / "guard.safetensors", model),
        pd.read_csv(folder / "verdicts.csv"),
    )
    guard.save(tmp_path / "newest")
    for own in (guard, Guard.load(tmp_path / "newest", model)):
        np.testing.assert_allclose(own.scan(images).score, expected.score, atol=0.01)
        np.testing.assert_array_equal(own.certify(images, eps=0.02), expected.certified)
        assert 0 < expected.certified.mean() < 1 and own.summary.certified > 0
