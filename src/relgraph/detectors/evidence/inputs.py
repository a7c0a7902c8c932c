"""What a detector sees: inputs to measure, and then their measurements."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from relgraph.detectors.evidence.sets import Evidence
from relgraph.errors import InputError, UndefinedDetectorError, unknown
from relgraph.graphs.collection import Graphs, layer_activations
from relgraph.storage.tables import Derived
from relgraph.views.settings import OF_GRAPHS, STATISTICS

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from torch import Tensor, nn

Values = TypeVar("Values", bound="np.ndarray | Tensor", covariant=True)


class GraphStatistics(Protocol[Values]):
    @property
    def degree(self) -> Values: ...
    @property
    def importance(self) -> Values: ...
    @property
    def sparse_outer_edges(self) -> Values | csr_array: ...


class Batch(Protocol[Values]):
    """What `Inputs` and `adaptive.inputs.SmoothInputs` share, so that a formula serves both."""

    def __len__(self) -> int: ...
    @property
    def logits(self) -> Values: ...
    @property
    def activations(self) -> Sequence[Values]: ...
    @property
    def node_activations(self) -> Values: ...
    @property
    def graphs(self) -> GraphStatistics[Values]: ...
    @property
    def images(self) -> Values: ...
    @property
    def model(self) -> nn.Module: ...
    @property
    def witness(self) -> nn.Module: ...
    def view_statistic(self, name: str) -> Values: ...
    def look(self, name: str) -> Values: ...


class Inputs:
    """A batch. Each attribute is read when it is used, and has one row per input."""

    def __init__(self, evidence: Evidence, needs: Collection[str]) -> None:
        self._evidence, self._table, self._needs = evidence, evidence.table, needs

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def logits(self) -> np.ndarray:
        """The model's outputs."""
        return self._table.read("logits")

    @cached_property
    def activations(self) -> list[np.ndarray]:
        """What enters up to 11 weighted layers, averaged over positions, and then the logits."""
        return layer_activations(self._table)

    @cached_property
    def node_activations(self) -> np.ndarray:
        """The activations of the graph's nodes."""
        if "node_activations" not in self._table.columns:
            raise UndefinedDetectorError("the model has no graph, and so no nodes")
        return self._table.read("node_activations")

    @cached_property
    def graphs(self) -> Graphs:
        """Their relevance graphs."""
        self._require("graphs")
        assert self._evidence.layout is not None
        return Graphs(_Unlabelled(self._table), self._evidence.layout)

    @cached_property
    def images(self) -> np.ndarray:
        """Float32 NCHW in [0, 1]."""
        self._require("images")
        return self._table.read("image")

    @property
    def model(self) -> nn.Module:
        """The classifier, in evaluation mode, and on the GPU where the run has one."""
        self._require("model")
        assert self._evidence.model is not None
        return self._evidence.model

    @property
    def witness(self) -> nn.Module:
        """The detector's second model. Its outputs are in the order of the classifier's."""
        self._require("witness")
        assert self._evidence.witness is not None
        return self._evidence.witness

    def view_statistic(self, name: str) -> np.ndarray:
        """A comparison of each input with its views, as (inputs, views, ...)."""
        self._require("views")
        if name not in STATISTICS:
            raise InputError(unknown("view statistic", name, STATISTICS))
        if name in OF_GRAPHS:
            self._require("graphs")
        return self._table.read(f"view_{name}")

    def look(self, name: str) -> np.ndarray:
        """One of "texture", "occlusion", "grad-cam", "opinion" and "robust-opinion"."""
        self._require(name)
        return self._table.read(name)

    def _require(self, need: str) -> None:
        if need not in self._needs:
            raise InputError(f"the detector uses {need}: add {need!r} to its `needs`")


class _Unlabelled(Derived):
    """Hides what no deployed detector knows."""

    @property
    def columns(self) -> Collection[str]:
        return set(self._table.columns) - {"label", "source_id", "part"}


@dataclass(frozen=True)
class Reference:
    """Clean images that are used for nothing else: the training split, where there is one."""

    activations: list[np.ndarray]
    """As in `Inputs`."""
    labels: np.ndarray
    """Each image's true class."""
    evidence: Evidence | None = None

    @classmethod
    def read(cls, evidence: Evidence) -> Reference:
        return cls(layer_activations(evidence.table), evidence.table.read("label"), evidence)

    def first(self, count: int) -> Evidence:
        """With their images and the model, for the built-in detectors that run it on them."""
        assert self.evidence is not None
        return replace(self.evidence, table=self.evidence.table.select(slice(count)))

    def class_means(self, layer: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean activation of each class that is present, and each image's row among those."""
        _, row, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        by_class = self.activations[layer][np.argsort(row, kind="stable")]
        sums = np.add.reduceat(by_class, np.cumsum(counts) - counts, dtype=np.float64)
        return sums / counts[:, None], row


@dataclass(frozen=True)
class Measured:
    """A batch of inputs, as `Detector.score` gets it."""

    features: Any
    """What `measure` returned: an array, a scipy sparse array, or a dict of arrays."""
    predictions: np.ndarray
    """The model's class for each input."""


@dataclass(frozen=True)
class Examples(Measured):
    """Measured inputs of the fit part: its clean images, and then changed and attacked copies."""

    labels: np.ndarray
    """The true class of each input's source."""
    adversarial: np.ndarray
    """True for an attacked copy."""
    attacks: np.ndarray
    """A number from 1 for each attack, and 0 for the other inputs."""
    source_ids: np.ndarray
    """The image that each input is, or is a copy of."""
    n_classes: int
    """The number of the model's outputs."""
    least_odds: np.ndarray | None = None
    """A robust witness's odds of each input's label, at the worst. NaN where they are not known."""
    most_veto_share: float = 1.0
    """Of the false alarms, for that witness."""

    def folds(self, count: int) -> np.ndarray:
        """A fold for each row, which keeps an image together with its copies."""
        return np.unique(self.source_ids, return_inverse=True)[1] % count
