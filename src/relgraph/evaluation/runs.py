"""One experiment at one seed, as the tables read it back."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relgraph.attacks.store import open_adversarial_set
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.protocol import DEPLOYABLE, FittedOn
from relgraph.detectors.store import StoredDetector
from relgraph.evaluation.description import Files, RunDescription
from relgraph.graphs.store import GRAPH_STORE, stored_layout
from relgraph.storage.reader import Store
from relgraph.storage.tensors import under_prefix

WORST_CASE = "worst-case"


@dataclass(frozen=True)
class Case:
    """One fit of one detector against one attack. Without scores, the fit is undefined."""

    detector: str
    fitted_on: FittedOn
    attack: str
    note: str
    scores: dict[str, np.ndarray]
    """For the calibration images, and for the test part of each set."""

    @property
    def is_deployable(self) -> bool:
        return self.fitted_on in DEPLOYABLE


class Run:
    def __init__(self, description: RunDescription, files: Files) -> None:
        self.experiment, self.seed = description.experiment, description.seed
        self.attacks = dict(description.attacks)
        self.changes = {change.name: change for change in description.changes}
        self.adaptive, self.files = description.adaptive, under_prefix(description.key, files)
        self.series = description.series
        self.dataset = Dataset(self.files["dataset"][0])
        self.graphs = {
            name: Store(self.files[f"graphs/{name}"], GRAPH_STORE)
            for name in (CLEAN, *self.attacks, *self.changes)
        }
        self.layout = stored_layout(self.graphs[CLEAN].header)
        self.adversarial = {
            n: open_adversarial_set(self.files[f"images/{n}"]) for n in self.attacks
        }
        self.test: dict[str, dict[str, np.ndarray]] = {}
        for name, store in self.graphs.items():
            rows = store.where("part", Part.TEST)
            self.test[name] = {c: rows.read(c) for c in ("source_id", "label", "prediction")}
        self.correct = self.test[CLEAN]["label"] == self.test[CLEAN]["prediction"]
        calibration = self.graphs[CLEAN].where("part", Part.CALIBRATION)
        self.correct_in_calibration = calibration.read("label") == calibration.read("prediction")
        self.detectors = {
            n: StoredDetector(*self.files[f"scores/{n}"]) for n in description.detectors
        }

    @property
    def coverage(self) -> str:
        """How deep the graphs go, in words."""
        header = self.graphs[CLEAN].header
        return header.get("coverage") or f"The model has no graphs, since {header['unsupported']}."

    def sources(self, name: str) -> np.ndarray:
        """For each input in the test part of a set, its source's row among the clean ones."""
        clean = self.test[CLEAN]["source_id"]
        order = np.argsort(clean)
        return order[np.searchsorted(clean, self.test[name]["source_id"], sorter=order)]

    def class_name(self, output: int) -> str:
        """The dataset's name for one of the model's outputs."""
        return self._class_names.get(output, f"class {output}")

    @cached_property
    def _class_names(self) -> dict[int, str]:
        outputs, classes = (t.read("label") for t in (self.graphs[CLEAN], self.dataset.held_out))
        return {int(o): self.dataset.classes[c] for o, c in zip(outputs, classes, strict=True)}

    def tried(self, attack: str) -> np.ndarray:
        """Which clean test images are classified correctly, and were given to the attack."""
        given = [
            each for shard in self.adversarial[attack].shards for each in shard.header["tested"]
        ]
        return np.asarray(np.isin(self.test[CLEAN]["source_id"], given) & self.correct)

    def cases(self) -> Iterator[Case]:
        for detector, stored in self.detectors.items():
            fits = {tuple(use): fit for fit in stored.fits for use in fit.uses}
            for fitted_on, attack in itertools.product(FittedOn, self.attacks):
                if fit := fits.get((fitted_on, attack)):
                    yield Case(detector, fitted_on, attack, fit.note, fit.scores)

    def deployable_cases(self) -> list[Case]:
        """One for each detector."""
        return list({case.detector: case for case in self.cases() if case.is_deployable}.values())
