"""Detect adversarial inputs to image classifiers from their relevance graphs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relgraph.attacks.base import Attack
    from relgraph.detectors.base import Detector
    from relgraph.detectors.evidence.inputs import Inputs
    from relgraph.errors import RelgraphError, UndefinedDetectorError
    from relgraph.graphs.collection import Graphs
    from relgraph.graphs.extractor import GraphExtractor
    from relgraph.graphs.store import open_graphs
    from relgraph.guard.guard import Guard
    from relgraph.models.store import load_model
    from relgraph.settings import Number

__all__ = [
    "Attack",
    "Detector",
    "GraphExtractor",
    "Graphs",
    "Guard",
    "Inputs",
    "Number",
    "RelgraphError",
    "UndefinedDetectorError",
    "load_model",
    "open_graphs",
]

# Resolved on first use, so that `import relgraph` does not import torch.
_HOMES = {
    "Attack": "attacks.base",
    "Detector": "detectors.base",
    "GraphExtractor": "graphs.extractor",
    "Graphs": "graphs.collection",
    "Guard": "guard.guard",
    "Inputs": "detectors.evidence.inputs",
    "Number": "settings",
    "RelgraphError": "errors",
    "UndefinedDetectorError": "errors",
    "load_model": "models.store",
    "open_graphs": "graphs.store",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'relgraph' has no attribute {name!r}")
    return getattr(import_module(f"relgraph.{_HOMES[name]}"), name)
