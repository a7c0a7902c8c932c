"""The names of a network's outputs, and matching a dataset's classes to those."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from relgraph.errors import InputError, unknown
from relgraph.models.settings import ModelSettings
from relgraph.settings import portable

_IMAGENET_CLASSES = 1000


def published_names(network: object, n_outputs: int) -> list[str] | None:
    """Those that a model of the pipeline, of transformers or of timm carries."""
    labels = getattr(getattr(network, "config", None), "id2label", None) or {}
    published = getattr(network, "pretrained_cfg", None) or {}
    own = getattr(network, "class_names", None)  # a user's model may mean anything by it
    given = own if isinstance(own, list | tuple) else published.get("label_names")
    names = list(given or (labels[key] for key in sorted(labels, key=int)))
    if not names and published.get("num_classes") == n_outputs == _IMAGENET_CLASSES:
        from timm.data import ImageNetInfo

        names = list(ImageNetInfo().label_descriptions())
    is_placeholder = names and str(names[0]) == "LABEL_0"
    return list(map(str, names)) if len(names) == n_outputs and not is_placeholder else None


def outputs_by_name(
    classes: Sequence[str], n_outputs: int, names: Sequence[str] | None
) -> dict[str, int]:
    """For those of `classes` that are an output's name, one of its synonyms, or its WordNet id."""
    whole, synonyms = defaultdict(set), defaultdict(set)
    for output, name in enumerate(names or ()):
        whole[_plain(name)].add(output)
        for synonym in name.split(","):
            synonyms[_plain(synonym)].add(output)
    known = {name: min(found) for name, found in (synonyms | whole).items() if len(found) == 1}
    if n_outputs == _IMAGENET_CLASSES and any(re.fullmatch(r"n\d{8}", name) for name in classes):
        from timm.data import ImageNetInfo

        known = {name: index for index, name in enumerate(ImageNetInfo().label_names())} | known
    return {name: known[_plain(name)] for name in classes if _plain(name) in known}


def match_classes(classes: Sequence[str], n_outputs: int, names: Sequence[str] | None) -> list[int]:
    """Each class's output: by name, or else in order, or else by its number."""
    named = outputs_by_name(classes, n_outputs, names)
    if len(named) < len(classes) == n_outputs:
        return list(range(n_outputs))
    if not named and all(name.isdecimal() for name in classes):
        named = {name: int(name) for name in classes}
    if not named:
        raise InputError(
            f"the model has {n_outputs} outputs and the dataset {len(classes)} classes: give "
            "the output index of each class under the model's `classes`"
        )
    for name in (name for name in classes if name not in named):
        raise InputError(f"the model's `classes`: {unknown('class', name, names or named)}")
    return _outputs_in(named, classes, n_outputs)


def output_indices(
    settings: ModelSettings, classes: list[str], n_outputs: int, names: Sequence[str] | None = None
) -> list[int]:
    """The network's output for each of the dataset's classes. `names` are those of its outputs."""
    if mapping := {portable(name): index for name, index in (settings.classes or {}).items()}:
        indices = _outputs_in(mapping, classes, n_outputs)
    else:
        indices = match_classes(classes, n_outputs, names)
    if settings.subset and len(set(indices)) < len(indices):
        raise InputError("with `subset`, each class needs an output of its own")
    return indices


def names_of_outputs(
    classes: Sequence[str], indices: Sequence[int], n_outputs: int
) -> list[str] | None:
    """From a dataset's classes, unless those are only the outputs' numbers."""
    numbers, named = (
        [str(output) for output in range(n_outputs)],
        dict(zip(indices, classes, strict=True)),
    )
    names = [named.get(output, number) for output, number in enumerate(numbers)]
    return None if names == numbers else names


def _outputs_in(mapping: Mapping[str, int], classes: Sequence[str], n_outputs: int) -> list[int]:
    for name in classes:
        if name not in mapping:
            raise InputError(f"the model's `classes`: {unknown('class', name, mapping)}")
        if mapping[name] >= n_outputs:
            raise InputError(f"class {name!r} is output {mapping[name]}; the model has {n_outputs}")
    return [mapping[name] for name in classes]


def _plain(name: str) -> str:
    """As it would be whether someone wrote "Great white shark" or "great_white_shark"."""
    return re.sub(r"[\s_-]+", " ", portable(name).casefold()).strip()
