import numpy as np
import pytest
import torch

from relgraph.errors import InputError
from relgraph.models.checks import failing_classes
from tests.models.test_stage import FACTORY
from tests.stages import digit_model, make_digit_dataset, make_model


def predicted(n_classes, per_class, accuracy, seed=0):
    """Classes differ in how hard they are, and each has one that it is most often taken for."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(n_classes), per_class)
    is_right = rng.random(len(labels)) < rng.beta(8 * accuracy, 8 - 8 * accuracy, n_classes)[labels]
    steps = np.where(rng.random(len(labels)) < 0.3, 1, rng.integers(1, n_classes, len(labels)))
    return labels, np.where(is_right, labels, (labels + steps) % n_classes)


@pytest.mark.parametrize(
    ("n_classes", "per_class", "accuracy"), [(10, 200, 0.6), (100, 20, 0.45), (1000, 4, 0.7)]
)
def test_a_weak_model_in_the_right_order_passes(n_classes, per_class, accuracy):
    assert not any(
        failing_classes(*predicted(n_classes, per_class, accuracy, s)) for s in range(20)
    )


def test_swapped_classes_are_named_though_they_are_right_now_and_then():
    labels, predictions = predicted(5, 100, 0.8)
    swapped = np.array([0, 1, 4, 3, 2])[predictions]
    assert (swapped == labels)[labels == 2].any()
    failing = failing_classes(labels, swapped, dict(enumerate(["a", "b", "cat", "d", "dog"])))
    assert [own.split()[1] for own in failing.split("; ")] == ["cat", "dog"]


def test_a_class_that_is_never_right_is_named():
    labels, predictions = predicted(5, 30, 0.9)
    predictions[labels == 3] = np.arange(30) % 3
    assert failing_classes(labels, predictions).startswith("class 3 is right in 0 of 30 images")


def test_the_pipeline_refuses_two_classes_in_the_wrong_order(tmp_path):
    make_digit_dataset(tmp_path, trains=False)
    (tmp_path / "nets.py").write_text(FACTORY)
    torch.save(digit_model()[0].state_dict(), weights := tmp_path / "best.pt")
    classes = {digit: {3: 7, 7: 3}.get(digit, digit) for digit in range(10)}
    options = {"factory": f"{tmp_path}/nets.py:build", "classes": classes}
    with pytest.raises(InputError, match=r"class 7 is right in \d .*; class 3 is right in \d "):
        make_model(tmp_path, weights, **options)
    assert make_model(tmp_path, weights, **options, check_accuracy=False).exists()
