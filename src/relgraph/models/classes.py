"""Matching a dataset's classes to a network's outputs."""

import re

from relgraph.errors import InputError, unknown
from relgraph.models.settings import ModelSettings
from relgraph.settings import portable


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
