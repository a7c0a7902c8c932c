"""What is asked of a model before it is attacked, in the pipeline and in a guard."""

from collections.abc import Mapping

import numpy as np
import scipy
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from relgraph.errors import InputError
from relgraph.runtime import batch_size, predict_logits, seeded
from relgraph.storage.tables import Table, image_shape

_FEWEST_IMAGES = 5
_BY_LUCK = 1e-6  # small, since some classes are much harder than others
_MOST_NAMED = 10
TOLERANCE = 1e-3  # of the logits' range: above rounding on any device
_MOST_IMAGES = 12


def check_model(
    model: nn.Module,
    sample: Table,
    check_accuracy: bool,
    trained_here: bool = False,
    names: Mapping[int, str] | None = None,
) -> str:
    """On labelled images that it has not seen. Gives a report of its accuracy."""
    size = batch_size(model, image_shape(sample))
    refuse_unrepeatable(model, torch.from_numpy(sample.select(slice(size + 1)).read("image")), size)
    logits = torch.cat([predict_logits(model, b.read("image"), size) for b in sample.batches(size)])
    labels, predictions = sample.read("label"), logits.argmax(1).numpy()
    if labels.max() >= logits.shape[1]:
        raise InputError(
            f"the labels go up to {labels.max()}, and the model has {logits.shape[1]} outputs"
        )
    if check_accuracy:
        refuse_chance_accuracy(labels, predictions, trained_here)
    failing = failing_classes(labels, predictions, names)
    # A model that was trained here cannot have its classes in the wrong order.
    if failing and check_accuracy and not trained_here:
        raise InputError(
            f"some classes are never or seldom right: {failing}. The likely cause is class order: "
            "labels must be the model's output indices, which a config sets in the model's "
            "`classes`. If the model really is like this, turn `check_accuracy` off"
        )
    return f"accuracy on {len(labels)} images: {np.mean(labels == predictions):.2%}. {failing}"


def refuse_chance_accuracy(labels: np.ndarray, predictions: np.ndarray, trained: bool) -> None:
    present, counts = np.unique(labels, return_counts=True)
    hits = np.bincount(labels, weights=predictions == labels)[present]
    balanced, chance = float(np.mean(hits / counts)), 1 / len(present)
    # A fifth of the way from chance to perfect; with many classes, thrice chance is far from it.
    lead = max(min(0.2 * (1 - chance), 2 * chance), 0.01)
    if len(present) > 1 and balanced < chance + lead:
        raise InputError(
            f"clean accuracy is {balanced:.1%} over {len(present)} classes, which is near chance. "
            "The likely causes are normalisation (the model's `mean`, `std` and `resize`; images "
            "reach it in [0, 1]) and class order (the model's `classes`)"
            + (", or too little training." if trained else ".")
        )


def failing_classes(
    labels: np.ndarray, predictions: np.ndarray, names: Mapping[int, str] | None = None
) -> str:
    """Words the classes that are never right, or that have changed places. Empty without any."""
    outputs, indices = np.unique([labels, predictions], return_inverse=True)
    confusion = np.zeros((len(outputs), len(outputs)), np.int32)
    np.add.at(confusion, tuple(indices.reshape(2, -1)), 1)
    called = [(names or {}).get(output, str(output)) for output in outputs.tolist()]
    failing = np.flatnonzero(_never_right(confusion) | _out_of_place(confusion))
    described = [
        f"class {called[row]} is right in {confusion[row, row]} of {confusion[row].sum()} images, "
        f"and mostly taken for {called[confusion[row].argmax()]}"
        for row in failing[:_MOST_NAMED]
    ]
    more = len(failing) - len(described)
    return "; ".join(described + [f"and {more} more classes"] * bool(more))


def _never_right(confusion: np.ndarray) -> np.ndarray:
    counts, hits = confusion.sum(1), confusion.diagonal()
    error_elsewhere = 1 - hits.sum() / (counts[hits > 0].sum() + 1)
    by_luck = error_elsewhere**counts * np.count_nonzero(counts)
    return np.asarray((hits == 0) & (counts >= _FEWEST_IMAGES) & (by_luck < _BY_LUCK))


def _out_of_place(confusion: np.ndarray) -> np.ndarray:
    """The classes that another order suits far better. Swapped classes are right now and then."""
    hits = confusion.diagonal()
    rows, best = scipy.optimize.linear_sum_assignment(confusion, maximize=True)
    elsewhere = confusion[rows, best]
    by_luck = scipy.special.bdtr(hits, hits + elsewhere, 0.5) * len(confusion)
    return np.asarray((best != rows) & (2 * elsewhere > confusion.sum(1)) & (by_luck < 0.01))


def refuse_batch_statistics(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if isinstance(module, _BatchNorm) and module.running_mean is None:
            raise InputError(
                f"the BatchNorm `{name}` keeps no running statistics, so an image's logits depend "
                "on the others in its batch. Train it with track_running_stats=True"
            )


def refuse_unrepeatable(model: nn.Module, images: Tensor, batch: int) -> None:
    images = images[: min(max(batch, 2), _MOST_IMAGES)]
    kept = max(1, len(images) // 2)
    among_others = torch.cat([images[:kept], 1 - images[kept:]])
    with seeded(0):  # which only spares the caller's random state
        first, again, beside = (
            predict_logits(model, given, len(given)) for given in (images, images, among_others)
        )
    rounding = TOLERANCE * float(first.max() - first.min())
    if (gap := float((again - first).abs().max())) > rounding:
        raise InputError(
            f"the model's output is not repeatable: the same images give logits that differ by up "
            f"to {gap:.3g}. Turn off the dropout, noise or state that it keeps in evaluation mode"
        )
    if (gap := float((beside - first)[:kept].abs().max())) > rounding:
        raise InputError(
            f"the model's output is not repeatable: an image's logits move by up to {gap:.3g} "
            "with the others in its batch. It must use no statistics of the batch"
        )
