"""Every input gets a verdict, and the rate of false alarms is true."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from relgraph import RelgraphError
from tests.stages import digit_guard, digit_model, quick_guard

MODEL, IMAGES, LABELS = digit_model()
FRESH = IMAGES[700:764]
PAIRS = TensorDataset(FRESH, LABELS[700:764])


def unzipped(batch):
    return tuple(zip(*batch, strict=True))


@pytest.mark.parametrize(
    "container",
    [
        DataLoader(FRESH, 16, collate_fn=list),
        DataLoader(FRESH, 2, collate_fn=tuple),
        DataLoader(PAIRS, 16, collate_fn=list),
        DataLoader(PAIRS, 2, collate_fn=list),
        DataLoader(PAIRS, 21, collate_fn=unzipped),
        DataLoader(TensorDataset(FRESH), 16),
        DataLoader(TensorDataset(FRESH), 16, collate_fn=list),
        DataLoader(PAIRS, None),
        DataLoader(PAIRS, 16, drop_last=True),
        DataLoader(FRESH[:, None], 16, collate_fn=list),
        DataLoader(FRESH[:, None], 2, collate_fn=list),
        PAIRS,
        [list(FRESH[:30]), list(FRESH[30:].numpy())],
    ],
)
def test_every_image_of_a_container_gets_its_verdict(container):
    expected = digit_guard().scan(FRESH).score
    np.testing.assert_allclose(digit_guard().scan(container).score, expected, atol=2e-3)


def test_a_buffer_that_is_filled_again_for_each_image():
    buffer = torch.empty(1, 8, 8)
    found = digit_guard().scan(buffer.copy_(image) for image in FRESH)
    assert found.equals(digit_guard().scan(FRESH))


def test_a_loader_that_drops_images_is_refused():
    with pytest.raises(RelgraphError, match="drop_last"):
        digit_guard().scan(DataLoader(FRESH, 10, drop_last=True))


@pytest.mark.parametrize("collate", [list, unzipped])
def test_fitting_takes_the_same_loaders(collate):
    loader = DataLoader(TensorDataset(IMAGES[:250], LABELS[:250]), 32, collate_fn=collate)
    assert str(quick_guard(images=loader).summary) == str(quick_guard().summary)


def test_identical_images_count_once():
    repeated = quick_guard(None, IMAGES[:250].repeat(5, 1, 1, 1), LABELS[:250].repeat(5))
    assert repeated.summary.false_alarms_by_class.n_clean.sum() in range(70, 81)
    assert repeated.scan(IMAGES[700:]).flagged.mean() < 0.15
    with pytest.raises(RelgraphError, match=r"200 images, not 60\. Identical"):
        quick_guard(None, IMAGES[:60].repeat(5, 1, 1, 1), LABELS[:60].repeat(5))
    with pytest.raises(RelgraphError, match=r"19 calibration images, not 10\. Identical"):
        repeated.calibrate([FRESH[:10]] * 5)


def test_a_guard_that_cannot_flag_says_so_until_it_is_calibrated():
    fitted = digit_guard().detector
    guard = replace(digit_guard(), detector=replace(fitted, calibration=fitted.calibration[:15]))
    with pytest.raises(RelgraphError, match=r"can flag nothing.*19 calibration images, not 15"):
        guard.scan(FRESH)
    guard.calibrate(FRESH)
    assert guard.scan(FRESH).flagged.sum() == 2


def load_other_weights(model):
    model.load_state_dict({name: own * 1.1 for name, own in model.state_dict().items()})


@pytest.mark.parametrize("prepare", [nn.Module.eval, nn.Module.train, nn.Module.half])
@pytest.mark.parametrize(
    "change",
    [
        load_other_weights,
        lambda model: model[4].weight.data.mul_(1.05),
        lambda model: model.__setitem__(6, nn.Linear(48, 10)),
    ],
)
def test_a_model_that_changes_after_fitting_is_noticed(prepare, change):
    model = prepare(copy.deepcopy(MODEL))
    guard = quick_guard(model)
    model.load_state_dict(MODEL.state_dict())
    assert len(guard.scan(FRESH)) == 64
    change(model)
    for call in (guard.scan, guard.calibrate):
        with pytest.raises(RelgraphError, match="model has changed"):
            call(FRESH)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Step(lambda x: nn.functional.dropout(x, 0.05)), "not repeatable: the same images"),
        (Step(lambda x: x + 0.01 * torch.randn_like(x)), "not repeatable: the same images"),
        (Step(lambda x: x / x.mean().clamp_min(0.1) * 0.3), "with the others in its batch"),
        (nn.BatchNorm2d(1, track_running_stats=False), "BatchNorm `0` keeps no running statistics"),
    ],
)
def test_a_model_whose_output_is_not_repeatable_is_told_so(layer, message):
    with pytest.raises(RelgraphError, match=message):
        quick_guard(nn.Sequential(layer, MODEL))


def test_classes_in_the_wrong_order_are_named():
    model, images, labels = digit_model(5)
    swapped = torch.tensor([0, 3, 2, 1, 4])[labels[:250]]
    with pytest.raises(RelgraphError, match=r"class 1 is right in .* for 3; class 3 is .* for 1"):
        quick_guard(model, images[:250], swapped)
    assert quick_guard(model, images[:250], swapped, check_accuracy=False).threshold < np.inf
