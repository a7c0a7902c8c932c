"""Matching a dataset's classes to a network's outputs, and noticing when that went wrong."""

import re

import numpy as np

from relgraph.data.listing import portable
from relgraph.errors import InputError, unknown
from relgraph.models.settings import ModelSettings


def output_indices(settings: ModelSettings, classes: list[str], n_outputs: int) -> list[int]:
    """The network's output for each of the dataset's classes."""
    mapping = {portable(name): index for name, index in (settings.classes or {}).items()}
    is_imagenet = n_outputs == 1000 and all(re.fullmatch(r"n\d{8}", name) for name in classes)
    if not mapping and is_imagenet:
        from timm.data import ImageNetInfo

        mapping = {name: index for index, name in enumerate(ImageNetInfo().label_names())}
    if not mapping:
        if n_outputs == len(classes):
            return list(range(n_outputs))
        if not all(name.isdecimal() for name in classes):
            raise InputError(
                f"the model has {n_outputs} outputs and the dataset {len(classes)} classes: give "
                "the output index of each class under the model's `classes`"
            )
        mapping = {name: int(name) for name in classes}
    for name in classes:
        if name not in mapping:
            raise InputError(f"the model's `classes`: {unknown('class', name, mapping)}")
        if mapping[name] >= n_outputs:
            raise InputError(f"class {name!r} is output {mapping[name]}; the model has {n_outputs}")
    indices = [mapping[name] for name in classes]
    if settings.subset and len(set(indices)) < len(indices):
        raise InputError("with `subset`, each class needs an output of its own")
    return indices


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
