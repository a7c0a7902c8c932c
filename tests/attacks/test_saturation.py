"""An attack has its full strength, or is refused."""

import pytest
import torch
import torchattacks
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from relgraph.attacks.built_in import ATTACKS
from relgraph.attacks.checked import run_attack
from relgraph.errors import InputError
from tests.attacks.test_attacks import create, sample


class Around(nn.Module):
    def __init__(self, after=lambda z: z, before=lambda x: x, n_classes=10):
        super().__init__()
        self.model, self.before, self.after = sample(1, n_classes)[0], before, after

    def forward(self, images):
        return self.after(self.model(self.before(images)))


@pytest.mark.parametrize("name", ["pgd", "cw", "square"])
@pytest.mark.parametrize(
    "after",
    [
        torch.sigmoid,
        torch.tanh,
        torch.relu,
        nn.functional.softsign,
        lambda z: z.softmax(1),
        lambda z: z.softmax(1).add(1e-9).log(),
        lambda z: z.log_softmax(1).exp(),
        lambda z: 1 / (1 + (-z).exp()),
        lambda z: 5 * z.sigmoid()[:, torch.arange(10)] - 1,
        lambda z: z.clamp(-3, 3),
        lambda z: torch.stack([z.sigmoid(), (2 * z).sigmoid()]).mean(0),
        lambda z: z[..., None, None].sigmoid().flatten(1),
    ],
)
def test_saturated_outputs_are_refused(name, after):
    with pytest.raises(InputError, match="outputs saturate in a final"):
        run_attack(create(name), Around(after), *sample()[1:])


@pytest.mark.parametrize("name", ["fgsm", "pgd", "pgd-l2", "deepfool", "cw", "autoattack"])
@pytest.mark.parametrize("n_classes", [2, 10])
@pytest.mark.parametrize(
    "after", [lambda z: z * 1e4, lambda z: z.log_softmax(1), lambda z: 50 * (z / 50).tanh()]
)
def test_outputs_that_keep_their_margins_are_attacked_in_full(name, after, n_classes):
    model, images, labels = sample(48, n_classes)
    plain, other = (
        run_attack(create(name), own, images, labels).success.sum()
        for own in (model, Around(after, n_classes=n_classes))
    )
    assert other >= 0.9 * plain > 25


def test_a_relu_on_the_maps_that_are_pooled_into_logits_is_no_saturation():
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model[0].weight.data -= model[0].weight.mean((2, 3), keepdim=True)
    model[0].bias.data.zero_()
    images = torch.rand(8, 1, 10, 10)
    assert run_attack(create("pgd", eps=1), model, images, model(images).argmax(1)).success.any()


@pytest.mark.parametrize("before", [lambda x: (x * 255).round() / 255, torch.detach])
def test_a_model_without_gradients_is_left_to_square(before):
    model, (_, images, labels) = Around(before=before), sample()
    for name in ATTACKS.keys() - {"square", "hopskipjump"}:
        with pytest.raises(InputError, match=r"gradient is zero, NaN or missing.*`square`"):
            run_attack(create(name, model), model, images, labels)
    assert run_attack(create("square"), model, images, labels).success.sum() > 30


@pytest.mark.parametrize(("name", "rescales"), [("square", True), ("autoattack", False)])
def test_squares_schedule_is_the_references(monkeypatch, name, rescales):
    seen = []
    monkeypatch.setattr(
        torchattacks.Square, "forward", lambda self, x, _: seen.append(self.rescale_schedule) or x
    )
    run_attack(create(name, eps=0.01), *sample(8))
    assert seen == [rescales]


@pytest.mark.parametrize("name", ["fgsm", "pgd-l2", "cw", "autoattack"])
def test_no_attack_needs_float64_which_apples_gpus_lack(name):
    class NoDoubles(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            assert getattr(result, "dtype", None) != torch.float64, operation
            return result

    given = sample(8)
    with NoDoubles():
        assert run_attack(create(name), *given).success.any()
