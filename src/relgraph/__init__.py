"""Detect adversarial inputs to image classifiers from their relevance graphs."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relgraph.attacks.base import Attack as Attack
    from relgraph.attacks.store import open_attack as open_attack
    from relgraph.detectors.base import Detector as Detector
    from relgraph.detectors.evidence.inputs import Inputs as Inputs
    from relgraph.errors import RelgraphError as RelgraphError
    from relgraph.errors import UndefinedDetectorError as UndefinedDetectorError
    from relgraph.graphs.collection import Graphs as Graphs
    from relgraph.graphs.extractor import GraphExtractor as GraphExtractor
    from relgraph.graphs.store import open_graphs as open_graphs
    from relgraph.guard.guard import Guard as Guard
    from relgraph.models.store import load_model as load_model
    from relgraph.settings import Number as Number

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
    "open_attack": "attacks.store",
    "open_graphs": "graphs.store",
}
__all__ = list(_HOMES)
logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'relgraph' has no attribute {name!r}")
    return getattr(import_module(f"relgraph.{_HOMES[name]}"), name)
