"""One experiment at one seed, as the tables read it back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relgraph.attacks.store import open_adversarial_set
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.store import CLEAN, SCORES
from relgraph.graphs.store import GRAPH_STORE
from relgraph.storage.reader import Store
from relgraph.storage.task import Task
from relgraph.storage.tensors import read_tensors, under_prefix

WORST_CASE = "worst-case"


@dataclass(frozen=True)
class Case:
    """One fit of one detector against one attack. Without scores, the fit is undefined."""

    detector: str
    fitted_on: str
    attack: str
    note: str
    scores: dict[str, np.ndarray]
    """For the set "calibration", and for the test part of the others."""

    @property
    def is_deployable(self) -> bool:
        """Whether one fit serves against every attack."""
        return self.fitted_on in ("all", "clean")


class Run:
    def __init__(self, description: dict[str, Any], task: Task) -> None:
        self.experiment: str = description["experiment"]
        self.seed: int = description["seed"]
        self.attacks: dict[str, dict[str, Any]] = dict(description["attacks"])
        self.changes: list[str] = description["changes"]
        self.adaptive: list[dict[str, Any]] = description["adaptive"]
        self.files: dict[str, list[Path]] = under_prefix(description["key"], task.inputs)
        self.dataset = Dataset(self.files["dataset"][0])
        self.graphs = {
            name: Store(self.files[f"graphs/{name}"], GRAPH_STORE)
            for name in (CLEAN, *self.attacks, *self.changes)
        }
        self.adversarial = {
            n: open_adversarial_set(self.files[f"images/{n}"]) for n in self.attacks
        }
        self.test: dict[str, dict[str, np.ndarray]] = {}
        for name, store in self.graphs.items():
            rows = store.select(store.read("part") == Part.TEST)
            self.test[name] = {c: rows.read(c) for c in ("source_id", "label", "prediction")}
        self.correct = self.test[CLEAN]["label"] == self.test[CLEAN]["prediction"]
        self.detectors = {
            name: read_tensors(self.files[f"scores/{name}"][0], SCORES)
            for name in description["detectors"]
        }

    def sources(self, name: str) -> np.ndarray:
        """For each input in the test part of a set, its source's row among the clean ones."""
        clean = self.test[CLEAN]["source_id"]
        order = np.argsort(clean)
        return order[np.searchsorted(clean, self.test[name]["source_id"], sorter=order)]

    def cases(self) -> Iterator[Case]:
        for detector, (header, arrays) in self.detectors.items():
            fit_for = {
                tuple(use): (fit["note"], under_prefix(str(number), arrays))
                for number, fit in enumerate(header["fits"])
                for use in fit["uses"]
            }
            for fitted_on in ("same", "all", "others", "clean"):
                for attack in self.attacks:
                    if (fitted_on, attack) in fit_for:
                        yield Case(detector, fitted_on, attack, *fit_for[fitted_on, attack])

    def deployable_cases(self) -> list[Case]:
        """One for each detector."""
        return list({case.detector: case for case in self.cases() if case.is_deployable}.values())
