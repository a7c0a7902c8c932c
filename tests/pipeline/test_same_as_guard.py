"""What is benchmarked is what is deployed, on models with and without graphs."""

import copy
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from relgraph import Guard, RelgraphError, load_model, open_graphs
from relgraph.config import parse_config
from relgraph.pipeline.planning.plan import Plan
from relgraph.storage.reader import Store
from relgraph.views.store import VIEWS as STORED_VIEWS
from tests.pipeline.in_process import run_in_this_process
from tests.stages import digit_model

NETS = """
import torch
from torch import nn

class Nearest(nn.Linear):
    "The same logits up to a constant, by a last step that relevance has no rule for."

    def forward(self, features):
        distances = torch.cdist(features, self.weight).square()
        return self.bias + (self.weight.square().sum(1) - distances) / 2

def plain(last=nn.Linear):
    return nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
                         nn.Linear(128, 48), nn.ReLU(), last(48, 10))

def without_rules():
    return plain(Nearest)
"""
ATTACKS = [{"method": "pgd", "eps": 0.15}, {"method": "fgsm", "eps": 0.2, "max_images": 200}]
VIEWS = ["shift", "noise"]
MODEL, IMAGES, LABELS = digit_model()


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text(NETS)
    torch.save(MODEL.state_dict(), "weights.pt")
    np.savez("digits.npz", x=IMAGES[:500], y=LABELS[:500])

    def run(factory, detectors, seed=0, with_report=False, **settings):
        model = {"factory": f"nets.py:{factory}", "weights": "weights.pt"}
        experiment = {"name": "x", "dataset": {"path": "digits.npz"}, "model": model}
        experiment |= {"attacks": ATTACKS, "views": VIEWS, "detectors": detectors}
        experiment |= {"harmless": []} | settings
        plan = Plan(parse_config({"experiments": experiment, "seed": seed}))
        run_in_this_process(plan, with_report=with_report)
        return plan, load_model(plan.runs[0].files["model"][0], factory=model["factory"])

    return run


@pytest.mark.parametrize(
    ("factory", "detector", "attacks"),
    [
        ("plain", "fused", None),
        ("plain", "fused", ATTACKS),
        ("plain", "stability", ATTACKS),
        ("without_rules", "fused-nograph", ATTACKS),
    ],
)
def test_the_same_images_seed_and_key_give_the_same_scores(
    run, monkeypatch, factory, detector, attacks
):
    key = np.random.default_rng(3).bytes(32)  # the benchmark's, at this seed
    monkeypatch.setattr(
        "secrets.token_bytes", lambda count: key if count == 32 else os.urandom(count)
    )
    source = {} if detector == "stability" else {"learns_from": "named" if attacks else "drawn"}
    plan, model = run(factory, [{"method": detector} | source], seed=3, harmless="noise")
    options = {"attacks": attacks, "views": VIEWS, "detector": detector, "seed": 3}
    fitted = Guard.fit(model, IMAGES[:500], LABELS[:500], **options, progress=False)
    packed = Guard.load(plan.runs[0].guard, model)

    scores = pd.read_csv(plan.tables.file("scores-0.csv")).query("fitted_on in ('all', 'clean')")
    clean = scores[scores.set == "clean"]
    found = fitted.scan(IMAGES[clean.source_id.tolist()])
    np.testing.assert_allclose(found.score, clean.score, atol=1e-3)
    np.testing.assert_allclose(found.p_value, clean.p_value, atol=0.02)
    np.testing.assert_allclose(
        fitted.scan(IMAGES[500:]).score, packed.scan(IMAGES[500:]).score, atol=1e-3
    )
    assert (
        fitted.threshold == pytest.approx(packed.threshold, abs=1e-3) and clean.score.std() > 0.03
    )
    assert fitted.profile.keys() == packed.profile.keys()
    for name, values in fitted.profile.items():
        np.testing.assert_allclose(values, packed.profile[name], atol=0.05)
    assert fitted.summary.witness == packed.summary.witness
    counts = (fitted if attacks else packed).summary.threats.set_index("attack").n_adversarial
    expected = {name: sum(scores.set == name) for name in ("pgd", "fgsm")}
    # For `stability`, a guard attacks only the held-back images, and so draws other starts.
    assert counts.to_dict() == pytest.approx(expected, abs=4 * (detector == "stability"))


def test_detectors_without_graphs_work_on_a_model_without_rules(run):
    names = ["fused-nograph", "lid", "rsa", "mahalanobis", "squeeze", "margin", "lr-activations"]
    plan, _ = run("without_rules", names, with_report=True)
    best = pd.read_csv(plan.tables.file("detection.csv")).groupby("detector").auroc.max()
    assert (best[names[:-1]] > 0.5).all() and np.isnan(best["lr-activations"])
    assert "The model has no graphs, since relevance" in plan.report.file("report.html").read_text()
    with pytest.raises(RelgraphError, match="holds no graphs, since relevance has no rule"):
        open_graphs(plan.runs[0].files["graphs/clean"][0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"detectors": ["wsr2"]}, "Wsr2 reads graphs, and relevance has no rule for `cdist`"),
        ({"detectors": ["margin"], "graph": {"depth": "all"}}, "no rule for `cdist`"),
    ],
)
def test_graphs_that_were_asked_for_are_never_left_out(run, settings, message):
    with pytest.raises(RelgraphError, match=message):
        run("without_rules", **settings)


@pytest.mark.parametrize(("model", "expected"), [("mlp", True), ("cnn", False)])
def test_fused_reads_graphs_on_a_dense_network_alone(run, model, expected):
    model = {"name": model, "train": {"epochs": 8, "learning_rate": 3e-3}}
    np.savez("digits.npz", x=IMAGES, y=LABELS)
    experiment = {"name": "x", "dataset": {"path": "digits.npz", "max_held_out": 200}}
    experiment |= {"model": model, "attacks": "fgsm", "harmless": []}
    experiment["detectors"] = {"method": "fused", "learns_from": "named"}
    run_in_this_process(
        plan := Plan(parse_config({"experiments": experiment | {"witness": "none"}}))
    )
    files = plan.runs[0].files
    evidence = Guard.load(plan.runs[0].guard, load_model(files["model"][0])).summary.evidence
    assert evidence == ["views", "texture", *["graphs"] * expected]
    assert ("view_edge_overlap" in Store(files["views/fgsm"], STORED_VIEWS).columns) == expected


def test_views_get_graphs_only_for_a_detector_that_reads_them(run):
    graphless = {"method": "fused-nograph", "learns_from": "named"}
    for detectors, expected in (([graphless, "wsr2"], False), (["stability"], True)):
        views = Store(run("plain", detectors)[0].runs[0].files["views/pgd"], STORED_VIEWS)
        assert ("view_edge_overlap" in views.columns) == expected and "view_logits" in views.columns


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("training", [False, True])
def test_a_guard_without_graphs_takes_torchscript(tmp_path, training):
    scripted, options = (
        torch.jit.script(copy.deepcopy(MODEL)).train(training),
        {"attacks": ATTACKS, "progress": False},
    )
    guard = Guard.fit(scripted, IMAGES[:500], LABELS[:500], detector="fused-nograph", **options)
    guard.save(tmp_path / "guard")
    assert Guard.load(tmp_path / "guard", scripted).scan(IMAGES).equals(guard.scan(IMAGES))
    assert guard.summary.threats.auroc.min() > 0.7 and scripted.training == training
    with pytest.raises(RelgraphError, match="TorchScript"):
        Guard.fit(scripted, IMAGES[:500], LABELS[:500], evidence={"graphs": True}, **options)
