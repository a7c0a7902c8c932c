"""Second models, robust models and the grid, from a config to its tables."""

import numpy as np
import pandas as pd
import pytest
import torch

import relgraph
from relgraph.config import parse_config
from relgraph.pipeline.planning.plan import Plan
from tests.pipeline.in_process import run_in_this_process
from tests.stages import digits

MODEL = {"name": "cnn", "train": {"epochs": 3, "learning_rate": 3e-3}}


def run(**settings):
    np.savez("digits.npz", x=digits()[0], y=digits()[1])
    experiment = {"name": "x", "dataset": {"path": "digits.npz", "max_held_out": 400}}
    experiment |= {"model": MODEL, "graph": {"depth": 1}, "harmless": [], "detectors": "margin"}
    run_in_this_process(plan := Plan(parse_config({"experiments": experiment | settings})))
    return plan.runs[0].files, lambda name: pd.read_csv(plan.tables.file(f"{name}.csv"))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_with_a_surrogate_a_witness_and_several_families():
    attacks = [{"method": "pgd", "eps": [0.1, 0.3]}, {"method": "transfer", "eps": 0.25}]
    attacks += [
        {"method": "deepfool", "max_images": 150},
        {"method": "fgsm", "eps": 0.21, "quantize": False},
    ]
    # The witness numbers its classes in another order.
    witness = MODEL | {"classes": {str(digit): (digit + 3) % 10 for digit in range(10)}}
    detectors = [{"method": "witness", "model": witness}, "mahalanobis"]
    files, table = run(attacks=attacks, detectors=detectors)
    assert table("attacks").success_rate.min() > 0.2

    detection = table("detection").set_index(["detector", "fitted_on", "attack"]).sort_index()
    assert detection.auroc["witness", "clean", "deepfool"] > 0.95
    left_out = detection.loc["mahalanobis"].auroc
    assert left_out["other-families", "transfer"] == left_out["others", "transfer"]
    assert left_out["other-families", "fgsm"] != left_out["others", "fgsm"]
    scores = table("scores-0").query("detector == 'witness'")
    correct = scores.query("set == 'clean' and label == prediction")
    evading = scores.query("set != 'clean' and p_value > 0.05")
    found = detection.loc["witness", "clean"]
    assert found.evasion["pgd-0.3"] == pytest.approx(sum(evading.set == "pgd-0.3") / len(correct))
    assert found.evasion["worst-case"] >= evading.source_id.nunique() / len(correct) - 1e-6
    assert found.n_attacked["deepfool"] == found.n_adversarial["deepfool"] < len(correct) / 2
    assert found.auroc["worst-case"] == found.auroc.drop("worst-case").min()

    model = relgraph.load_model(files["model"][0])
    for name, is_on_the_grid in (("deepfool", True), ("transfer", True), ("fgsm", False)):
        copies = relgraph.open_attack(files[f"images/{name}"][0].parent)
        saved = (np.asarray(copies.images) * 255).round() / np.float32(255)
        assert np.array_equal(saved, copies.images) == is_on_the_grid
        assert (model(torch.from_numpy(saved)).argmax(1).numpy() != copies.label).all()
    graphs = relgraph.open_graphs(files["graphs/fgsm"][0].parent)
    assert (graphs.part == copies.part).all() and set(copies.part) == {2, 3, 4}
    assert (digits()[1][copies.source_id] == copies.label).all()
    whole = np.asarray(copies.images)
    for index in (3, -1, slice(2, 9, 3), [5, 1], copies.part == 4, (2, 0), (slice(4), 0, 3)):
        np.testing.assert_array_equal(copies.images[index], whole[index])


def test_adversarial_training_gives_a_robust_model():
    attacks = [{"method": "pgd", "eps": 0.15}]
    robust = {"name": "cnn", "train": MODEL["train"] | {"adversarial": {"eps": 0.15, "steps": 3}}}
    plain, hardened = (run(attacks=attacks, model=m)[1]("attacks").iloc[0] for m in (MODEL, robust))
    assert hardened.success_rate < 0.7 * plain.success_rate and hardened.model_accuracy > 0.9
