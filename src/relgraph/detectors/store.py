"""The files of the detector stage, and the sets of inputs that it reads."""

from typing import Any

from relgraph import plugins
from relgraph.detectors.base import Detector
from relgraph.graphs.layout import Layout
from relgraph.graphs.sets import input_set
from relgraph.graphs.store import ACTIVATIONS, GRAPH_STORE
from relgraph.storage.header import Format
from relgraph.storage.reader import Store
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import Beside, Table
from relgraph.storage.task import Task
from relgraph.views.store import VIEWS

DETECTOR = Format("detector", 1)
SCORES = Format("scores", 1)
CLEAN = "clean"


def create_detector(parameters: dict[str, Any]) -> Detector:
    return plugins.load(parameters["method"])(**parameters["options"])


class StoredSets:
    """The clean images, each attack's and each harmless change's, with all stored about them."""

    def __init__(self, task: Task) -> None:
        self.attacks: list[str] = task.parameters["attacks"]
        self.changes: dict[str, dict[str, object]] = task.parameters["changes"]
        self.time = Stopwatch()
        self.tables: dict[str, Table] = {}
        for name in (CLEAN, *self.attacks, *self.changes):
            formats = {"graphs": GRAPH_STORE, "activations": ACTIVATIONS, "views": VIEWS}
            stores = [
                Store(task.inputs[f"{kind}/{name}"], file_format)
                for kind, file_format in formats.items()
                if f"{kind}/{name}" in task.inputs
            ]
            for shard in (shard for store in stores for shard in store.shards):
                self.time.add(shard.header.get("time", {}))
            images = input_set(task, task.inputs.get(f"images/{name}", []), self.changes.get(name))
            self.tables[name] = Beside(*stores, images)
        self.layout = Layout.from_dict(stores[0].header["layout"])
