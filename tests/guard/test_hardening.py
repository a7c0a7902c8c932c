"""A robust witness in a guard, and what it proves."""

import copy
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import transforms

from relgraph import Guard, RelgraphError
from relgraph.adaptive.defence import Defence
from relgraph.attacks.checked import run_attack
from relgraph.detectors.robust import training
from relgraph.detectors.statistics.conformal import expected_false_alarms
from tests.adaptive.fits import attack
from tests.attacks.test_attacks import ATTACKS, create
from tests.stages import certified_guard, digit_folder, digit_guard, digit_model, quick_guard

MODEL, IMAGES, LABELS = digit_model()
FRESH = IMAGES[700:], LABELS[700:]


def evades(guard, copies, labels):
    verdicts = guard.scan(copies)
    return (~verdicts.flagged & (verdicts.prediction != labels.numpy())).to_numpy()


def test_most_images_are_certified_and_the_rate_is_kept(tmp_path):
    certified_guard().save(tmp_path / "guard")
    guard = Guard.load(tmp_path / "guard", MODEL)
    certified = guard.certify(*FRESH)
    np.testing.assert_array_equal(certified, certified_guard().certify(*FRESH))
    assert certified.dtype == bool and 0.6 < certified.mean() < 1
    assert abs(guard.summary.certified - certified.mean()) < 0.15 and "Certified" in str(
        guard.summary
    )
    low, high = expected_false_alarms(len(guard.detector.calibration), len(certified), 0.05)
    assert low <= guard.scan(FRESH[0]).flagged.mean() <= high
    assert (
        guard.certify(*FRESH, eps="1/255").sum()
        > certified.sum()
        > guard.certify(*FRESH, eps=0.2).sum()
    )
    assert guard.certify(FRESH[0], (FRESH[1] + 1) % 10).mean() < 0.05
    assert guard.certify(FRESH[0][:0], FRESH[1][:0]).shape == (0,)
    assert (
        guard.module().float()(FRESH[0]).flagged.tolist() == guard.scan(FRESH[0]).flagged.tolist()
    )
    guard.calibrate(fpr=0.01)
    assert guard.certify(*FRESH).sum() < certified.sum()


@pytest.mark.parametrize("name", ATTACKS)
def test_no_attack_breaks_a_certificate(name):
    """Each copy is held against the certificate for its own distance."""
    guard, (images, labels) = certified_guard(), (own[:12] for own in FRESH)
    changes = run_attack(create(name, MODEL), MODEL, images, labels).images - images
    for eps in (0.05, 0.1):
        certified = guard.certify(images, labels, eps=eps)
        assert certified.any()
        assert not (certified & evades(guard, images + changes.clamp(-eps, eps), labels)).any()


@pytest.mark.parametrize("attacker", ["file", "queries"])
def test_no_adaptive_attack_breaks_a_certificate(attacker):
    guard, eps = certified_guard(), 0.1
    settings = {"attacker": attacker, "eps": eps, "steps": 15, "queries": 200}
    found = attack(Defence(guard.detector, guard.extractor), 100, **settings)
    certified = guard.certify(IMAGES[900:1000], LABELS[900:1000], eps=eps)
    passed = evades(guard, found["image"], LABELS[900:1000])
    assert passed.any() and certified.any() and not (passed & certified).any()


def test_exhaustive_search_breaks_no_certificate_on_tiny_images():
    pixels = torch.randint(256, (1400, 1, 2, 2), dtype=torch.uint8)
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 2)).requires_grad_(False)
    model[1].weight.copy_(torch.tensor([[5.0, 5, -5, -5], [-4, -6, 5, 5]])), model[1].bias.zero_()
    labels = (pixels[:, 0, 0].sum(1) < pixels[:, 0, 1].sum(1)).long()
    options = {"eps": "2/255", "certified": True, "robust_witness": {"epochs": 20}, "fpr": 0.02}
    guard = quick_guard(model, pixels[:800], labels[:800], **options)
    # Those near the boundary, where a proof can be wrong.
    rows = 800 + model(pixels[800:] / 255).diff().abs()[:, 0].argsort()[:40]
    changes = torch.tensor(list(itertools.product(range(-2, 3), repeat=4))).view(-1, 1, 2, 2)
    copies = (pixels[rows, None] + changes).clamp(0, 255).byte().flatten(0, 1)
    passed = evades(guard, copies, labels[rows].repeat_interleave(625)).reshape(40, -1).any(1)
    certified = guard.certify(pixels[rows], labels[rows])
    assert passed.any() and certified.any() and not (passed & certified).any()


def test_a_certificate_allows_for_normalisation_and_for_resizing(tmp_path):
    guard, rows = certified_guard(), slice(700, 800)
    expected = guard.certify(IMAGES[rows], LABELS[rows])
    normalising = replace(guard, form=replace(guard.form, mean=[0.3], std=[0.1]))
    np.testing.assert_array_equal(
        normalising.certify((IMAGES[rows] - 0.3) / 0.1, LABELS[rows]), expected
    )
    assert guard.certify(digit_folder(tmp_path / "same", rows)).sum() == expected.sum()

    steps = [{"kind": "resize", "size": 8, "interpolation": "bicubic"}]
    recipe = type(guard.form.recipe)(**guard.form.recipe.model_dump() | {"steps": steps})
    guard = replace(guard, form=replace(guard.form, recipe=recipe))
    files = [transforms.ToPILImage()(image).resize((20, 20)) for image in IMAGES[rows]]
    made = torch.stack([guard.read_image(file) for file in files])
    assert 0 < guard.certify(files, LABELS[rows]).sum() < guard.certify(made, LABELS[rows]).sum()


def test_digits_are_hardened_by_default_and_it_holds_an_attacker_back():
    plain = quick_guard(
        None, IMAGES[:700], LABELS[:700], attacks=None, eps=0.15, robust_witness=False
    )
    aware = [{"method": "adaptive", "eps": 0.08, "steps": 15, "targets": 1, "max_images": 80}]
    hardened, usual = (g.evaluate(*FRESH, aware, progress=False) for g in (digit_guard(), plain))
    assert "against attacks" in hardened.robust_witness and usual.robust_witness is None
    assert hardened.evasion < 0.7 * usual.evasion
    with pytest.raises(RelgraphError, match="certified=True"):
        digit_guard().certify(*FRESH)


def test_no_other_evidence_outvotes_the_robust_witness(tmp_path):
    guard = replace(certified_guard())
    copies = (FRESH[0] + 0.3 * torch.randn_like(FRESH[0])).clamp(0, 1)
    veto = Defence(guard.detector, guard.extractor).veto_alone
    is_vetoed = veto.fitted.flags(veto.extractor.predict_and_score(veto.fitted, [copies])[1])
    state = guard.detector.state
    guard.detector = replace(
        guard.detector, state=state | {"layer-2/bias": state["layer-2/bias"] - 99}
    )
    verdicts = guard.scan(copies)[is_vetoed]
    assert len(verdicts) > 5 and verdicts.flagged.all()
    guard.explain(copies[is_vetoed][0]).save(tmp_path / "why.html")
    assert "The robust witness" in (tmp_path / "why.html").read_text()


def test_a_robust_witness_of_ones_own_is_given_again_and_must_not_change(tmp_path):
    own = copy.deepcopy(digit_guard().extractor.robust_witness.network)
    (guard := quick_guard(robust_witness=own, eps=0.1)).save(tmp_path / "guard")
    loaded = Guard.load(tmp_path / "guard", MODEL, robust_witness=own)
    assert loaded.scan(FRESH[0]).equals(guard.scan(FRESH[0])) and "given" in str(loaded.summary)
    with pytest.raises(RelgraphError, match="as `robust_witness`"):
        Guard.load(tmp_path / "guard", MODEL)
    own[-1].weight.data *= 2
    with pytest.raises(RelgraphError, match="robust witness has changed"):
        guard.scan(FRESH[0])


def test_images_past_the_usual_number_train_the_robust_witness(monkeypatch):
    counts, real = [], training._in_memory
    monkeypatch.setattr(training, "_in_memory", lambda *a: counts.append(len(a[0])) or real(*a))
    monkeypatch.setattr("relgraph.guard.options.USUAL_IMAGES", 200)
    for most in (None, 200):
        guard = quick_guard(None, IMAGES, LABELS, robust_witness={"epochs": 1}, max_images=most)
        assert len(guard.calibration.images) + len(guard.held_back.clean) < 100
    assert counts[0] > len(IMAGES) - 200 and counts[1] < 200


@pytest.mark.parametrize(("eps", "start"), [(2 / 255, "resnet18"), (8 / 255, "a new network")])
def test_a_witness_for_photos_is_stored_whole(tmp_path, monkeypatch, eps, start):
    monkeypatch.setattr("relgraph.detectors.robust.networks.BACKBONE", "test_resnet")
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *a, **k: None)
    model = nn.Sequential(nn.Conv2d(3, 1, 1), nn.AdaptiveAvgPool2d(8), MODEL).requires_grad_(False)
    model[0].weight.fill_(1 / 3), model[0].bias.zero_()
    photos = nn.functional.interpolate(IMAGES[:200], 40).expand(-1, 3, -1, -1)
    settings = {"epochs": 2, "side": 32, "eps": eps}
    guard = quick_guard(model, photos, LABELS[:200], robust_witness=settings)
    guard.save(tmp_path / "guard")
    assert str(guard.extractor.robust_witness).startswith(start)
    assert Guard.load(tmp_path / "guard", model).scan(photos[:9]).equals(guard.scan(photos[:9]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"certified": True, "robust_witness": False}, "neither off"),
        ({"certified": True, "robust_witness": MODEL}, "without `certified`"),
        ({"certified": True, "detector": "stability"}, "is for `fused`"),
        ({"certified": True, "evidence": {"robust-witness": False}}, "contradict"),
        ({"robust_witness": "robust"}, "expected auto, true, false"),
        ({"robust_witness": MODEL}, "the guarded model itself"),
        ({"robust_witness": nn.Flatten()}, "logits of the model's classes"),
        ({"attacks": [{"method": "adaptive", "eps": 0.1}]}, "give it to `evaluate`"),
    ],
)
def test_settings_that_do_not_go_together(options, message):
    with pytest.raises(RelgraphError, match=message):
        quick_guard(**options)
