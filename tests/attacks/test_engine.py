"""The gradient engine beside torchattacks, and what each family on it promises."""

import pytest
import torch
import torchattacks
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from relgraph import plugins
from relgraph.attacks.built_in import ATTACKS
from relgraph.attacks.checked import prepare_attack, run_attack
from relgraph.attacks.engine import search as engine
from relgraph.attacks.engine.losses import Aim, Guides
from relgraph.attacks.engine.regions import Ball, Box, FewPixels, Joined, Smooth
from relgraph.attacks.engine.search import Schedule, Search
from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.attacks.methods.base import Means
from relgraph.attacks.threat import MISCLASSIFICATION, Norm, Threat
from relgraph.errors import InputError
from relgraph.runtime import seeded
from relgraph.runtime.features import with_features
from relgraph.storage.tables import MemoryTable
from tests.attacks.test_attacks import Rescaled, create, sample


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("fgsm", lambda model: torchattacks.FGSM(model, 0.25)),
        ("bim", lambda model: torchattacks.BIM(model, 0.25, 2.5 * 0.25 / 20, 20)),
        ("pgd", lambda model: torchattacks.PGD(model, 0.25, 2.5 * 0.25 / 20, 20)),
        ("pgd-l2", lambda model: torchattacks.PGDL2(model, 1.5, 2.5 * 1.5 / 20, 20)),
    ],
)
def test_the_classic_settings_give_torchattacks_copies(name, peer, targeted):
    model, images, labels = sample()
    model = Rescaled(model, 0.1)  # where the peer's cross-entropy does not saturate
    classes, theirs = (labels + targeted) % 10, peer(model)
    if targeted:
        theirs.set_mode_targeted_by_label(quiet=True)
    with seeded(0):
        expected = theirs(images, classes)
    with seeded(0):
        found = create(name, targeted=targeted).perturb(model, images, classes)
    agrees = torch.isclose(found, expected, atol=1e-3).flatten(1).all(1)
    assert agrees.float().mean() > 0.9


@settings(max_examples=12)
@given(st.lists(st.integers(1, 4), min_size=4, max_size=4), st.integers(0, 100))
def test_a_mixed_batch_gives_each_image_the_copy_that_it_gets_alone(sizes, seed):
    model, images, labels = sample(count := sum(sizes))
    with seeded(seed):
        eps, parts = 0.05 + 0.3 * torch.rand(count), images.split(sizes)
        budgets = eps.split(sizes)
        regions = [
            Box.around(parts[0], budgets[0], True),
            Ball.around(parts[1], 4 * budgets[1], True),
            Smooth.around(parts[2], budgets[2], 0.5),
            FewPixels.around(parts[3], (20 * budgets[3]).ceil()),
        ]
        signs = 2 * torch.randint(2, (count,)) - 1
        guides = Guides(*with_features(model, images.flip(0)), torch.rand(count) < 0.3)
        aim = Aim((labels + (signs < 0)) % 10, signs, guides)
        confidence = torch.where(torch.rand(count) < 0.5, 0, torch.inf)
        # Under four steps, so that no sparse search draws a fresh start.
        numbers = torch.randint(1, 3, (count,)), eps / 2, *torch.rand(2, count), confidence
        search = Search(Joined(regions, sizes), aim, Schedule.of(images, *numbers))
    together = search.run(model)
    alone = torch.cat([search[torch.tensor([row])].run(model) for row in range(count)])
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
    bounds = zip((Norm.LINF, Norm.L2, Norm.LINF, Norm.L0), (1, 4, 1, 20), budgets, strict=True)
    for (norm, scale, budget), change in zip(bounds, (together - images).split(sizes), strict=True):
        limit = (scale * budget).ceil() if norm is Norm.L0 else scale * budget
        assert (norm.sizes(change) <= limit + 1e-5).all()


def test_each_image_has_its_own_transformations():
    images, strengths = torch.rand(1, 3, 12, 16).expand(5, -1, -1, -1), torch.eye(5)[:, :4]
    draws = torch.stack([RandomChanges(*strengths.T)(images) for _ in range(20)])
    is_same = (draws - images).flatten(2).abs().amax(2) < 1e-5
    is_mirrored = (draws - images.flip(-1)).flatten(2).abs().amax(2) < 1e-5
    assert is_same[:, 4].all() and not is_same[:, [0, 2, 3]].any()
    assert (is_same[:, 1] ^ is_mirrored[:, 1]).all() and 3 < is_same[:, 1].sum() < 17


def test_a_success_that_the_last_step_loses_is_kept():
    class Band(nn.Module):
        def forward(self, images):
            return torch.cat([(images - 0.7).abs().flatten(1), images.flatten(1) * 0 + 0.06], 1)

    images, aim = torch.full((1, 1, 1, 1), 0.5), Aim.of(Threat(), torch.tensor([0]))
    # It goes to 0.66, which succeeds, and on to 0.82, which does not.
    search = Search(Box.around(images, 1, False), aim, Schedule.of(images, 2, 0.16))
    assert search.run(Band()).item() == pytest.approx(0.66)


def test_a_confidence_stops_early_and_just_past_it():
    model, _, labels = sample()
    stopped, whole = (
        run_attack(create("bim", confidence=c), *sample(), levels=255) for c in (1, None)
    )
    leads = [
        -MISCLASSIFICATION.margin(model(o.images), labels)[o.success] for o in (stopped, whole)
    ]
    assert (
        torch.equal(stopped.success, whole.success)
        and 1 < leads[0].median() < 0.4 * leads[1].median()
    )


def test_stopping_early_in_l2_loses_nothing_to_rounding():
    stopped, whole = (
        run_attack(create("pgd-l2", eps=0.6, confidence=c), *sample(300), levels=255)
        for c in (0, None)
    )
    assert stopped.success.sum() >= whole.success.sum() > 100


def test_bfloat16_fools_as_many_and_a_model_without_it_gets_float32(monkeypatch):
    class Picky(Rescaled):
        def forward(self, images):
            if torch.is_autocast_enabled("cpu"):
                raise RuntimeError("not implemented for 'BFloat16'")
            return super().forward(images)

    monkeypatch.setattr(engine, "has_bfloat16", lambda _: True)
    model, *given = sample(300)
    exact = run_attack(create("pgd", eps=0.1, precision="float32"), model, *given, levels=255)
    rough, picky = (
        run_attack(create("pgd", eps=0.1), m, *given, levels=255) for m in (model, Picky(model))
    )
    assert torch.equal(picky.images, exact.images) and not torch.equal(rough.images, exact.images)
    assert 250 > rough.success.sum() >= exact.success.sum() - 1 > 50


def test_eot_survives_fresh_transformations_better_than_pgd():
    model, images, labels = sample(200)
    recoveries = []
    for attack in (create("pgd", eps=0.15), create("eot", eps=0.15, transformations="blur")):
        outcome = run_attack(attack, model, images, labels)
        copies, truth = outcome.images[outcome.success], labels[outcome.success]
        changes = RandomChanges.of(["blur"], copies)
        recoveries.append(sum((model(changes(copies)).argmax(1) == truth).sum() for _ in range(20)))
        assert len(copies) > 150
    assert recoveries[1] < 0.6 * recoveries[0]


def test_mimic_ends_at_an_ordinary_confidence_and_near_real_features():
    model, images, labels = sample(100)
    real, found = with_features(model, sample(None)[1][-200:]), {}
    for name in ("pgd", "mimic"):
        outcome = run_attack(create(name, eps=0.4), model, images, labels)
        logits, features = with_features(model, outcome.images[outcome.success])
        lead = MISCLASSIFICATION.margin(logits, logits.argmax(1)).median()
        found[name] = lead, torch.cdist(features, real.features).amin(1).median()
    low, high = MISCLASSIFICATION.margin(real.logits, real.logits.argmax(1)).quantile(
        torch.tensor([0.1, 0.9])
    )
    assert low < found["mimic"][0] < high
    assert found["mimic"][1] < 0.8 * found["pgd"][1]


def test_a_low_frequency_change_is_an_enlarged_coarse_one():
    images = torch.full((4, 3, 16, 24), 0.5)
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 3))
    attack = create("low-frequency", model, images, eps=0.1, scale=0.25)
    change = (
        (attack.perturb(model, images, model(images).argmax(1)) - images).flatten(2).flatten(0, 1)
    )
    basis = nn.functional.interpolate(torch.eye(24).view(24, 1, 4, 6), (16, 24), mode="bilinear")
    coarse = torch.linalg.lstsq(basis.flatten(1).T, change.T).solution
    torch.testing.assert_close(coarse.T @ basis.flatten(1), change, atol=1e-5, rtol=0)
    assert coarse.abs().max() == pytest.approx(0.1, abs=1e-4)


def test_sparse_is_at_least_as_strong_as_foolbox():
    from foolbox import PyTorchModel, attacks

    model, images, labels = sample(100)
    ours = run_attack(create("sparse", eps=3), model, images, labels)
    copies = attacks.L0FMNAttack(steps=60).run(PyTorchModel(model, (0, 1), "cpu"), images, labels)
    theirs = (model(copies).argmax(1) != labels) & (Norm.L0.sizes(copies - images) <= 3)
    assert Norm.L0.sizes(ours.images - images).max() == 3
    assert ours.success.sum() >= (theirs & ours.source_correct).sum() > 20


@pytest.mark.parametrize("universal", [False, True])
@pytest.mark.parametrize("place", [None, (1, 2)])
def test_a_patch_stays_in_its_rectangle(universal, place):
    model, images, labels = sample()
    images = images.clamp(0.013, 0.987)  # values that a patch on the grid cannot keep
    attack = create("patch", size=(3, 5), place=place, universal=universal)
    outcome = run_attack(attack, model, images, labels)
    changed = (outcome.images != images)[outcome.source_correct, 0]
    assert (changed.any(2).sum(1) == 3).all() and (changed.any(1).sum(1) == 5).all()
    assert changed[:, 1:4, 2:7].all() == bool(place) and outcome.success.float().mean() > 0.5
    patches = outcome.images[outcome.source_correct, 0][changed].view(-1, 15)
    assert (len(patches.unique(dim=0)) == 1) == universal


def test_a_universal_patch_has_one_target_whatever_the_batch():
    attack = create("patch", size=5, universal=True, targeted=True)
    outcomes = [run_attack(attack, *sample(), seed=(seed,)) for seed in (0, 1)]
    reached = torch.cat([outcome.predictions[outcome.success] for outcome in outcomes])
    assert len(reached) > 10 and len(reached.unique()) == 1


def test_a_patch_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"4×4 pixels at \(5, 0\) does not fit into images of 8×8"):
        create("patch", place=(5, 0))


def test_transfer_never_asks_the_attacked_model():
    model, images, _ = sample()
    blind = nn.Sequential(nn.Threshold(2, 0), model)  # which has no gradient, and says one class
    attack = plugins.create(ATTACKS["transfer"].reference, {"eps": 0.25})
    attack = prepare_attack(attack, blind, Means(MemoryTable({}), model))
    classes = blind(images).argmax(1)
    copies = run_attack(attack, blind, images, classes, levels=255).images
    assert (model(copies).argmax(1) != classes).all() and (copies != images).float().mean() > 0.3
