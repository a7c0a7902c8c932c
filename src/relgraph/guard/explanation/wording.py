"""A verdict's parts in plain words."""

from collections.abc import Sequence

from relgraph.guard.assessment import FOREIGN

REASONS = {
    "witness": "a second, independent network doubts the prediction",
    "robust-witness": "a network that withstands attacks is sure of another class, or of none",
    "texture": "the image's fine detail is like that of an attack",
    "views": "the model reacts unusually to slight changes of the image",
    "occlusion": "the prediction rests on one small region",
    "grad-cam": "the prediction rests on one small region",
    "graphs": "the relevance takes unusual paths through the network",
    "activations": "the network's activations are unusual",
    "distances": "the activations lie far from those of the predicted class",
    "confidence": "the model's confidence is unusual",
    FOREIGN: "the image is unlike any that the guard was fitted on",
}
_LONGEST_NAME = 40


def class_name(names: Sequence[str] | None, label: int) -> str:
    """The first of its synonyms."""
    name = names[label].partition(", ")[0] if names else f"class {label}"
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def because(reason: str) -> str:
    return REASONS.get(reason, f"its {reason} are unusual")
