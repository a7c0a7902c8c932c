"""Reading back all that earlier stages stored about each set of inputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from relgraph.attacks.drawn.families import DRAWN_SET
from relgraph.data.store import Dataset
from relgraph.detectors.evidence.sets import CLEAN, Evidence, InputSet, drawn_sets
from relgraph.graphs.store import ACTIVATIONS, GRAPH_STORE, stored_layout
from relgraph.pipeline.stages.images import set_images
from relgraph.pipeline.stages.parameters import ImageSet
from relgraph.pipeline.stages.task import Task
from relgraph.storage.reader import Shard, Store
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import SideBySide, Table
from relgraph.views.store import VIEWS

if TYPE_CHECKING:
    from torch import nn

_LOOKS = "views", "opinions", "robust-opinions"
_FORMATS = {"graphs": GRAPH_STORE, "activations": ACTIVATIONS} | dict.fromkeys(_LOOKS, VIEWS)


class StoredSets:
    def __init__(
        self,
        task: Task[object],
        sets: Mapping[str, ImageSet],
        model: "nn.Module | None" = None,
        witness: "nn.Module | None" = None,
    ) -> None:
        self.sets: list[InputSet] = []
        """The clean one comes first."""
        self.time = Stopwatch()
        self.granted: set[str] = set()
        """The evidence that was worth its cost on this model."""
        for name in sorted(sets, key=lambda name: (name != CLEAN, name)):
            stores = [
                Store(task.inputs[f"{kind}/{name}"], file_format)
                for kind, file_format in _FORMATS.items()
                if f"{kind}/{name}" in task.inputs
            ]
            for shard in (shard for store in stores for shard in store.shards):
                self.time.add(shard.header.get("time", {}))
                self.granted |= set(shard.header.get("granted", ()))
            table = SideBySide(*stores, set_images(task, sets[name], f"images/{name}"))
            evidence = Evidence(table, stored_layout(stores[0].header), model, witness)
            self.sets.append(InputSet(name, sets[name].role, evidence))
        self.why_no_graphs: str = stores[0].header["unsupported"]
        self.drawn: list[InputSet] = []
        if "drawn/images" in task.inputs:
            names = task.inputs.keys() & {f"drawn/{kind}" for kind in _LOOKS}
            stores = [Store(task.inputs[name], VIEWS) for name in names]
            table = SideBySide(*stores, Store(task.inputs["drawn/images"], DRAWN_SET))
            self.drawn = drawn_sets(replace(evidence, table=table))


def stored_reference(task: Task[object]) -> Table:
    """The reference images, with their activations."""
    activations = Shard(task.input("reference"), ACTIVATIONS)
    images = Dataset(task.input("dataset")).reference.select(slice(len(activations)))
    return SideBySide(activations, images)
