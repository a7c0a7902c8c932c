import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from torch.utils.data import DataLoader, TensorDataset

from relgraph import Guard, RelgraphError
from relgraph.attacks.checked import run_attack
from relgraph.attacks.corruptions import corrupt
from relgraph.attacks.drawn.families import FAMILIES
from relgraph.attacks.harmless import HarmlessChange
from relgraph.attacks.methods.gradient import Bim
from relgraph.detectors.statistics.conformal import expected_false_alarms
from relgraph.guard.inputs.given import Given
from relgraph.guard.inputs.sample import Sample
from tests.stages import QUICK, digit_guard, digit_model, quick_guard


@pytest.fixture
def guard():
    return replace(digit_guard())


@pytest.fixture
def fresh():
    """Images that neither the model nor the guard has seen."""
    return digit_model()[1][700:]


def test_it_catches_a_new_attack_and_keeps_its_rate_of_false_alarms(guard, fresh):
    model, _, labels = digit_model()
    verdicts = guard.scan(fresh)
    assert " ".join(verdicts.columns) == "prediction score p_value flagged suggested reason error"
    assert verdicts.prediction.tolist() == model(fresh).argmax(1).tolist()
    assert verdicts.flagged.equals(verdicts.score > guard.threshold)
    low, high = expected_false_alarms(len(guard.detector.calibration), len(fresh), 0.05)
    assert low <= verdicts.flagged.mean() <= high
    attacked = run_attack(Bim(eps=0.12), model, fresh, labels[700:])
    assert guard.scan(attacked.images[attacked.success]).flagged.mean() > 0.4


@pytest.mark.parametrize("kind", ["noise", "blur", "jpeg", "light"])
def test_harmless_changes_raise_few_alarms(guard, fresh, kind):
    amount = HarmlessChange(kind=kind).amount
    verdicts = guard.scan([corrupt(x, kind, amount, (at,)) for at, x in enumerate(fresh.numpy())])
    assert verdicts.flagged[verdicts.prediction == digit_model()[2][700:].numpy()].mean() < 0.1


def test_the_fast_setting_makes_no_graphs_and_is_saved(fresh, tmp_path, monkeypatch):
    model, images, labels = digit_model()
    fast = Guard.fit(model, images[:700], labels[:700], detector="fused-nograph", **QUICK)
    fast.save(tmp_path / "guard")
    monkeypatch.delattr("relgraph.GraphExtractor.groups")
    pd.testing.assert_frame_equal(
        Guard.load(tmp_path / "guard", model).scan(fresh), fast.scan(fresh)
    )
    assert fast.summary.threats.auroc.min() > 0.85 and fast.scan(fresh).flagged.mean() < 0.15


def test_the_summary_names_the_threats_and_each_class(guard):
    threats = guard.summary.threats.set_index("attack")
    assert list(threats.index) == list(FAMILIES) and set(threats.method) == {"drawn"}
    assert threats.eps["gradient"] == 0.15 and threats.n_adversarial.min() > 0
    assert np.average(threats.auroc, weights=threats.n_adversarial) > 0.9
    assert guard.summary.evidence == ["views", "texture", "witness", "robust-witness"]
    assert "a small network trained" in str(guard.summary)
    by_class = guard.summary.false_alarms_by_class
    assert by_class.label.tolist() == list(range(10))
    assert np.average(by_class.false_alarms, weights=by_class.n_clean) == pytest.approx(
        guard.summary.false_alarms
    )
    assert "against these attacks only" in str(guard.summary)


def test_a_score_does_not_depend_on_the_batch_the_container_or_the_thread(guard, fresh):
    pixels = (fresh[:40] * 255).round().byte()
    expected = guard.scan(fresh[:40]).score
    with ThreadPoolExecutor(4) as pool:
        singly = pd.concat(pool.map(guard.scan, fresh[:40])).score
    np.testing.assert_allclose(singly, expected, atol=2e-3)
    loader = DataLoader(TensorDataset(pixels, pixels), 7)
    for given in (
        pixels,
        pixels.numpy(),
        pixels.numpy() / 255,
        pixels * (1 / 255),
        loader,
        list(pixels),
    ):
        np.testing.assert_allclose(guard.scan(given).score, expected, atol=2e-3)
    assert guard.scan(fresh[:0]).empty


def test_saving_keeps_the_scores_and_a_file_gets_its_tensors_verdict(guard, fresh, tmp_path):
    guard.save(tmp_path / "guard.safetensors")
    loaded = Guard.load(tmp_path / "guard.safetensors", copy.deepcopy(digit_model()[0]).train())
    pd.testing.assert_frame_equal(loaded.scan(fresh), guard.scan(fresh), check_exact=True)
    assert str(loaded.summary) == str(guard.summary)
    with safe_open(tmp_path / "guard.safetensors", "numpy") as file:
        assert '"format_version": 6' in file.metadata()["relgraph"]
    Image.fromarray((fresh[0, 0] * 255).round().byte().numpy()).convert("RGB").save(
        tmp_path / "0.png"
    )
    assert torch.equal(loaded.read_image(tmp_path / "0.png"), fresh[0])


def test_another_model_is_refused(guard, tmp_path):
    guard.save(tmp_path / "guard.safetensors")
    tuned = copy.deepcopy(digit_model()[0])
    tuned[4].weight *= 1.02
    for other in (tuned, digit_model(3)[0], torch.nn.Linear(5, 10)):
        with pytest.raises(RelgraphError, match="another model"):
            Guard.load(tmp_path / "guard.safetensors", other)


def test_a_loader_and_normalisation_and_each_guard_has_its_own_key(tmp_path):
    model, images, labels = digit_model()
    raw = copy.deepcopy(model)
    raw[0].weight *= 0.25
    loader = DataLoader(TensorDataset(images[:300], labels[:300]), 64)
    guard = Guard.fit(raw, loader, std=0.25, detector="stability", **QUICK)
    guard.save(tmp_path / "guard")
    assert (
        Guard.load(tmp_path / "guard", raw).scan(images).prediction.tolist()
        == model(images).argmax(1).tolist()
    )
    assert guard.extractor.key != digit_guard().extractor.key


def test_two_classes():
    model, images, labels = digit_model(2)
    guard = Guard.fit(model, images[:400], labels[:400], **QUICK)
    assert guard.summary.threats.auroc.min() > 0.8


def test_a_loader_sorted_by_class_is_sampled_evenly():
    loader = DataLoader(TensorDataset(torch.rand(1000, 1, 2, 2), torch.arange(1000) // 250), 50)
    with ExitStack() as stack:
        sample = Sample(Given(loader, None).batches(None), 200, 0, stack)
        positions, labels, _ = map(list, zip(*sample.fingerprint, strict=True))
        assert torch.equal(sample.as_given(np.arange(200)), loader.dataset.tensors[0][positions])
    assert len(sample) == 200 and np.bincount(labels).min() > 35


def test_calibrating_resets_the_threshold(guard, fresh):
    with pytest.raises(RelgraphError, match="at least 99 calibration images, not 98"):
        guard.calibrate(fresh[:98], fpr=0.01)
    assert guard.fpr == 0.05
    guard.calibrate(fresh[:199], fpr=0.2)
    assert guard.scan(fresh[:199]).flagged.sum() == 39


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.index_fill(0, torch.tensor([3]), torch.nan), "NaN"),
        (lambda x: x * 255, r"outside \[0, 1\]"),
        (lambda x: x.permute(0, 2, 3, 1), r"shape \(N, 1, 8, 8\)"),
        (lambda x: x.long(), "uint8"),
        (lambda x: 7, "tensor or an array"),
    ],
)
def test_bad_images_get_an_error_and_no_verdict(guard, fresh, spoil, message):
    with pytest.raises(RelgraphError, match=message):
        guard.scan(spoil(fresh[:9]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fpr": 0.001}, "at least 6660 images"),
        ({"fpr": 5}, "fpr"),
        ({"attacks": ["fgsn"]}, "Did you mean 'fgsm'"),
        ({"attacks": [{"method": "fgsm", "eps": 1e-9, "quantize": False}]}, "no attack fooled"),
        ({"attacks": [{"method": "fgsm", "eps": 1e-3}]}, "allows no change"),
        ({"attacks": ["transfer"]}, "needs a second `model` with weights"),
        ({"evidence": {"textures": True}}, "Did you mean 'texture'"),
        ({"evidence": {"witness": True}}, "`witness` is None"),
        ({"evidence": {"grad-cam": True}}, "no heatmap for the evidence `grad-cam`"),
        ({"evidence": {"graphs": True}, "detector": "stability"}, "`evidence` is for"),
        ({"witness": "trained", "detector": "fused-nograph"}, "reads no `witness`"),
        ({"witness": 3}, "a timm name, a module or None"),
        ({"witness": digit_model()[0]}, "the guarded model itself"),
        ({"witness": torch.nn.Linear(5, 10)}, "must take the model's inputs"),
        ({"witness": "resnet_18"}, "Did you mean 'resnet18'"),
        ({"time_budget": 0}, "time_budget"),
        ({"labels": torch.arange(5)}, "300 images and 5 labels"),
        ({"labels": torch.arange(300) % 11}, "10 outputs"),
        ({"labels": (digit_model()[2][:300] + 1) % 10}, "near chance"),
    ],
)
def test_what_cannot_be_fitted_is_explained(changes, message):
    model, images, labels = digit_model()
    with pytest.raises(RelgraphError, match=message):
        Guard.fit(model, images[:300], **{"labels": labels[:300]} | QUICK | changes)


def test_a_guard_takes_every_family_and_a_list_of_budgets():
    attacks = [{"method": "mimic", "eps": [0.2, "80/255"], "steps": 10}, "sparse"]
    attacks += [{"method": "patch", "size": 4, "universal": True, "training_steps": 20}]
    threats = quick_guard(attacks=attacks).summary.threats
    assert threats.attack.tolist() == ["mimic-0.2", "mimic-80_255", "sparse", "patch"]
    assert threats.family.tolist() == ["sturdy", "sturdy", "sparse", "patch"]
    assert threats.n_adversarial.min() > 10
