import numpy as np
import pytest
import torch
import torchattacks
from torch import nn

from relgraph import Attack, plugins
from relgraph.attacks.built_in import ATTACKS, Restartable, Targetable, threat_of
from relgraph.attacks.checked import judge, prepare_attack, run_attack
from relgraph.attacks.grid import levels_of
from relgraph.attacks.methods.base import Means
from relgraph.attacks.threat import MISCLASSIFICATION, Norm, Threat
from relgraph.errors import InputError
from relgraph.runtime import predict_logits
from relgraph.runtime.borrowing import for_evaluation
from relgraph.storage.tables import MemoryTable
from tests.stages import digit_model

QUICK = {
    **{name: {"eps": 0.25} for name in ("fgsm", "bim", "pgd", "mimic", "transfer")},
    "eot": {"eps": 0.3, "transformations": ["blur", "noise"]},
    "low-frequency": {"eps": 0.4, "scale": 0.5},
    "pgd-l2": {"eps": 1.5},
    "patch": {"size": 4},
    "square": {"eps": 0.3, "queries": 150},
    "autoattack": {"eps": 0.2, "queries": 20, "steps": 10},
    "hopskipjump": {"steps": 2},
}


def create(name, model=None, images=None, **options):
    """Ready for the model of digits, unless another is given. It is its own surrogate."""
    attack = plugins.create(ATTACKS[name].reference, QUICK.get(name, {}) | options)
    usual, *examples = digit_model()
    model = usual if model is None else model
    images = examples[0][-200:] if images is None else images
    labels = predict_logits(model, images, 200).argmax(1)
    table = MemoryTable({"image": images.contiguous().numpy(), "label": labels.numpy()})
    return prepare_attack(attack, model, Means(table, for_evaluation(model)))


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


@pytest.mark.parametrize(
    "name", ["pgd", "eot", "sparse", "patch", "square", "autoattack", "hopskipjump"]
)
def test_another_seed_gives_other_copies(name):
    first, second = (run_attack(create(name), *sample(), seed=(seed,)).images for seed in (1, 2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("name", ATTACKS)
def test_oblong_colour_images_in_any_memory_layout(name):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 4 * 18, 3))
    model.to(memory_format=torch.channels_last)
    images = torch.rand(6, 6, 20, 3).permute(0, 3, 1, 2)
    model[2].bias.data -= model(images).mean(0)
    attack = create(name, model, torch.rand(40, 3, 6, 20))
    assert run_attack(attack, model, images, model(images).argmax(1)).success.any()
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


def with_setting(kind):
    return [name for name, entry in ATTACKS.items() if issubclass(entry.settings, kind)]


@pytest.mark.parametrize("name", with_setting(Targetable))
def test_a_targeted_attack_counts_only_its_drawn_class(name, monkeypatch):
    model, images, labels = sample()
    attack, drawn = create(name, targeted=True, **STRONGER.get(name, {})), []
    draw = type(attack).draw_targets
    monkeypatch.setattr(type(attack), "draw_targets", lambda *a: drawn.append(draw(*a)) or drawn[0])
    outcome = run_attack(attack, model, images, labels, levels=255)
    assert (drawn[0] != labels).all() and len(drawn[0].unique()) > 5
    assert torch.equal(outcome.success, outcome.source_correct & (outcome.predictions == drawn[0]))
    assert outcome.success.float().mean() > (0.3 if name in ("fgsm", "patch") else 0.6)


STRONGER = {
    **{name: {"eps": 0.5} for name in ("fgsm", "bim", "pgd", "eot", "mimic", "transfer")},
    "low-frequency": {"eps": 0.9},
    "pgd-l2": {"eps": 3},
    "square": {"eps": 0.5, "queries": 300},
    "patch": {"size": 5},
}


@pytest.mark.parametrize("name", with_setting(Restartable))
def test_restarts_keep_every_success_and_add_some(name):
    weak = {"queries": 3} if name == "square" else {"steps": 1}
    weak |= {"pgd": {"eps": 0.1}, "eot": {"eps": 0.1}, "pgd-l2": {"eps": 0.6}}.get(name, {})
    once, often = (run_attack(create(name, restarts=n, **weak), *sample(200)) for n in (2, 8))
    assert torch.equal(once.images[once.success], often.images[once.success])
    assert often.success.sum() > once.success.sum()


@pytest.mark.parametrize("name", ATTACKS)
@pytest.mark.parametrize("levels", [255, 16])
def test_copies_on_the_grid_survive_a_file_and_keep_their_budget_and_strength(name, levels):
    model, images, labels = sample()
    images, attack = (images * levels).round() / levels, create(name)
    floats, outcome = (run_attack(attack, model, images, labels, levels=n) for n in (None, levels))
    saved = (outcome.images.numpy() * levels).round().astype(np.uint8)
    np.testing.assert_array_equal(saved / np.float32(levels), outcome.images)
    threat_of(attack).check_budget(outcome.images - images, name)
    assert torch.equal(
        outcome.success, outcome.source_correct & (model(outcome.images).argmax(1) != labels)
    )
    assert outcome.success.sum() >= floats.success.sum() - (1 if levels == 255 else 6)


@pytest.mark.parametrize(
    ("name", "options"), [("deepfool", {}), ("cw", {}), ("cw", {"kappa": 0.05})]
)
def test_changes_far_below_one_step_still_fool_on_the_grid(name, options):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 47**2, 5))
    images = torch.randint(256, (16, 3, 96, 96)) / 255
    labels = model(images).argmax(1)
    attack = plugins.create(ATTACKS[name].reference, options)
    floats, grid = (run_attack(attack, model, images, labels, levels=n) for n in (None, 255))
    plainly_rounded, lead = (
        -MISCLASSIFICATION.margin(model(copies), labels) - options.get("kappa", 0)
        for copies in ((floats.images * 255).round() / 255, grid.images)
    )
    assert (plainly_rounded < 0).float().mean() > 0.2 and grid.success.all() and (lead > 0).all()
    assert (grid.sizes[Norm.L2] / floats.sizes[Norm.L2]).median() < 3


def test_a_budget_below_one_step_is_refused():
    with pytest.raises(InputError, match=r"steps of 1/255.*quantize: false"):
        run_attack(create("pgd", eps=0.003), *sample(), levels=255)


@pytest.mark.parametrize(
    ("scale", "white", "levels"),
    [(255, None, 255), (4095, 1, 4095), (65535, None, 65535), (16, 16, 16), (16, None, None)],
)
def test_the_grid_is_read_from_the_images(scale, white, levels):
    assert levels_of(torch.randint(scale + 1, (2, 3, 8, 8)) / scale, white) == levels
    assert levels_of(torch.rand(2, 3, 8, 8), white) is None


def test_images_that_are_off_the_datas_grid_get_floats():
    model, images, labels = sample()
    images = (images + 0.001 * torch.rand_like(images)).clamp(0, 1)
    asked, floats = (
        run_attack(create("sparse"), model, images, labels, levels=n) for n in (255, None)
    )
    assert torch.equal(asked.images, floats.images)


def test_a_plugin_that_keeps_its_own_budget_is_brought_onto_the_grid():
    class Brightening(Attack):
        @property
        def eps(self):
            return 0.1

        def perturb(self, model, images, labels):
            return (images + self.eps).clamp(0, 1)

    outcome = run_attack(Brightening(), *sample(), levels=255)
    assert outcome.sizes[Norm.LINF].max() == pytest.approx(25 / 255)
