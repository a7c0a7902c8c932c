import pytest
import torch
import torchattacks
from torch import nn

from relgraph import Attack, plugins
from relgraph.attacks.built_in import ATTACKS
from relgraph.attacks.checked import judge, run_attack
from relgraph.attacks.threat import Norm, Threat
from relgraph.errors import InputError
from tests.stages import digit_model

QUICK = {
    **{name: {"eps": 0.25} for name in ("fgsm", "bim", "pgd")},
    "pgd-l2": {"eps": 1.5},
    "square": {"eps": 0.3, "queries": 150},
    "autoattack": {"eps": 0.2, "queries": 20, "steps": 10},
}


def create(name, **options):
    return plugins.create(ATTACKS[name].reference, QUICK.get(name, {}) | options)


def sample(count=48, n_classes=10):
    model, images, labels = digit_model(n_classes)
    return model, images[:count], labels[:count]


class Rescaled(nn.Module):
    def __init__(self, model, factor=1.0, shift=0.0):
        super().__init__()
        self.model, self.factor, self.shift = model, factor, shift

    def forward(self, images):
        return self.model(images) * self.factor + self.shift


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_fools_repeats_and_leaves_no_trace(name):
    model, images, labels = sample()
    labels = labels.clone()
    labels[0] = (labels[0] + 1) % 10
    state, before = torch.get_rng_state(), images.clone()
    outcome = run_attack(create(name), model, images, labels, seed=(3,))
    assert torch.equal(state, torch.get_rng_state()) and torch.equal(images, before)
    assert outcome.images.dtype == torch.float32 and not outcome.images.requires_grad
    assert outcome.success.sum() >= 0.8 * outcome.source_correct.sum()
    assert not outcome.success[0] and outcome.sizes[Norm.L2][0] == 0
    fooled = model(outcome.images).argmax(1) != labels
    assert torch.equal(outcome.success, fooled & (model(images).argmax(1) == labels))
    torch.manual_seed(99)
    assert torch.equal(
        run_attack(create(name), model, images, labels, seed=(3,)).images, outcome.images
    )


@pytest.mark.parametrize("name", ["pgd", "square", "autoattack"])
def test_another_seed_gives_other_copies(name):
    first, second = (run_attack(create(name), *sample(), seed=(seed,)).images for seed in (1, 2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("name", ATTACKS)
def test_oblong_colour_images_in_any_memory_layout(name):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 4 * 18, 3))
    model.to(memory_format=torch.channels_last)
    images = torch.rand(6, 6, 20, 3).permute(0, 3, 1, 2)
    assert run_attack(create(name), model, images, model(images).argmax(1)).success.any()
    assert model.training and all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("n_classes", [2, 3, 4, 100])
def test_autoattack_with_any_number_of_classes(n_classes):
    # So small an ε leaves images for all four stages.
    outcome = run_attack(create("autoattack", eps=0.06, steps=5), *sample(24, n_classes))
    assert 0 < outcome.success.sum() < outcome.source_correct.sum()


@pytest.mark.parametrize("name", ["fgsm", "pgd", "pgd-l2"])
def test_a_very_sure_model_is_no_harder_to_fool(name):
    model, images, labels = sample()
    plain, sure = (run_attack(create(name), Rescaled(model, f), images, labels) for f in (1, 15))
    assert sure.success.sum() >= 0.9 * plain.success.sum()


def test_cw_ignores_a_shift_of_the_logits_and_moves_saturated_pixels():
    model, images, labels = sample()
    plain, shifted = (
        run_attack(create("cw"), Rescaled(model, 1, s), images, labels) for s in (0, -100)
    )
    assert torch.equal(plain.success, plain.source_correct) and torch.equal(
        shifted.success, plain.success
    )
    assert abs(shifted.sizes[Norm.L2].mean() / plain.sizes[Norm.L2].mean() - 1) < 0.02
    assert (plain.images[images == 0] > 0.01).any() and (plain.images[images == 1] < 0.99).any()


def test_cw_reaches_its_confidence():
    model, images, labels = sample()
    outcome = run_attack(create("cw", kappa=5), model, images, labels)
    logits = model(outcome.images)[outcome.source_correct]
    assert (
        logits.amax(1) - logits.gather(1, labels[outcome.source_correct, None])[:, 0] >= 5
    ).all()


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("deepfool", torchattacks.DeepFool),
        ("cw", lambda model: torchattacks.CW(model, 1, steps=500, lr=0.05)),
    ],
)
def test_our_own_attacks_are_as_strong_as_torchattacks(name, peer):
    model, images, labels = sample()
    images = images.clamp(0.02, 0.98)  # which the peer's CW needs
    ours = run_attack(create(name), model, images, labels)
    theirs = judge(Threat(), model, images, peer(model)(images, labels).detach(), labels, "")
    assert theirs.success.sum() > 20 and (ours.success >= theirs.success).all()
    assert (
        ours.sizes[Norm.L2][theirs.success].mean()
        <= 1.01 * theirs.sizes[Norm.L2][theirs.success].mean()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: 1 - x, "above its ε"),
        (lambda x: x - 0.01, r"outside \[0, 1\]"),
        (lambda x: x[1:], "shaped"),
    ],
)
def test_the_wrapper_catches_a_faulty_attack(change, message):
    class Faulty(Attack):
        eps: float = 0.03

        def perturb(self, model, images, labels):
            return change(images)

    with pytest.raises(InputError, match=message):
        run_attack(Faulty(), *sample())


def test_normalised_images_are_refused():
    model, images, labels = sample()
    with pytest.raises(InputError, match="Normalisation belongs inside"):
        run_attack(create("fgsm"), model, (images - 0.5) / 0.2, labels)
