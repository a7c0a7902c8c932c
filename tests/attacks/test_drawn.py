from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from relgraph import RelgraphError
from relgraph.attacks.drawn import changes
from relgraph.attacks.drawn.families import FAMILIES, HARMLESS
from relgraph.attacks.drawn.inputs import draw_inputs, usual_budget
from relgraph.attacks.drawn.threats import Victims, attack
from relgraph.attacks.grid import levels_of
from relgraph.runtime import seeded
from relgraph.runtime.features import with_features
from relgraph.storage.tables import MemoryTable
from tests.stages import digit_model

MODEL, IMAGES, LABELS = digit_model()
SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12))


def table(images, labels):
    columns = {"image": images, "label": labels, "source_id": np.arange(len(labels))}
    return MemoryTable({name: np.asarray(column) for name, column in columns.items()})


@pytest.mark.parametrize("kind", changes._CHANGES)
@given(shape=SHAPES, seed=st.integers(0, 99))
def test_a_change_takes_any_image_and_stays_on_its_grid(kind, shape, seed):
    only = {
        name: (float(name == kind) + 1e-9, work) for name, (_, work) in changes._CHANGES.items()
    }
    with seeded(seed), mock.patch.dict(changes._CHANGES, only):
        changed = changes.draw_changes(torch.randint(256, (2, *shape)) / 255, 255)
    assert changed.shape == (2, *shape) and levels_of(changed) == 255
    assert changed.min() >= 0 and changed.max() <= 1


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_fools_the_model_within_its_own_bounds(family):
    rows = (MODEL(IMAGES).argmax(1) == LABELS).nonzero()[:100, 0]
    images, labels = IMAGES[rows], LABELS[rows]
    copies = attack(family, Victims(MODEL, images, labels, with_features(MODEL, images), 0.2), 255)
    sizes = (copies - images).abs().flatten(1)
    assert (MODEL(copies).argmax(1) != labels).float().mean() > 0.1
    assert copies.min() >= 0 and copies.max() <= 1
    if family in ("sparse", "patch"):
        assert (sizes > 0).sum(1).max() <= 12
    elif family != "gradient":  # some of whose copies are bounded in L2
        assert sizes.max() <= 2.5 * 0.2 + 1 / 255 and len(sizes.amax(1).unique()) > 20


def test_harmless_inputs_are_classified_correctly_and_threats_are_not():
    sources = table(IMAGES[:64], LABELS[:64])
    drawn, again, other = (
        draw_inputs(MODEL, sources, (3, 2), 0.2, 255, [s]).where("is_usable", 1) for s in (0, 0, 1)
    )
    is_right = MODEL(torch.tensor(drawn.read("image"))).argmax(1).numpy() == drawn.read("label")
    np.testing.assert_array_equal(is_right, drawn.read("family") == HARMLESS)
    np.testing.assert_array_equal(drawn.read("label"), LABELS[drawn.read("source_id")])
    assert set(drawn.read("family")) == set(range(len(FAMILIES) + 1))
    assert np.bincount(drawn.read("source_id")[~is_right]).max() == 2
    assert np.array_equal(drawn.read("image"), again.read("image"))
    assert not np.array_equal(drawn.read("image"), other.read("image"))


@given(shape=SHAPES, count=st.integers(0, 9), n_classes=st.integers(2, 5))
def test_inputs_are_drawn_for_any_shape(shape, count, n_classes):
    model = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), n_classes)).eval()
    images = torch.rand(count, *shape)
    drawn = draw_inputs(model, table(images, model(images).argmax(1)), (1, 1), 0.1, None, [0])
    assert drawn.read("image").shape[1:] == shape and np.isfinite(drawn.read("image")).all()


def test_the_usual_budget_grows_with_the_models_robustness():
    def magnified(factor):
        """The same model, on images whose contrast is `factor` times less."""
        first = nn.Conv2d(1, 1, 1).requires_grad_(False)
        first.weight[:], first.bias[:] = factor, (1 - factor) / 2
        return usual_budget(
            nn.Sequential(first, MODEL), table(0.5 + (IMAGES - 0.5) / factor, LABELS)
        )

    assert magnified(20) == 8 / 255 and 4 * magnified(20) <= magnified(1) <= 64 / 255


def test_a_model_without_gradients_is_refused():
    class Rounding(nn.Module):
        def forward(self, images):
            return MODEL((images * 16).round() / 16)

    with pytest.raises(RelgraphError, match="gradient is zero"):
        usual_budget(Rounding(), table(IMAGES, LABELS), 0.1)
