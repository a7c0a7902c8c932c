"""The images of a set: clean ones, harmless changes to them, or attacked copies."""

from relgraph.attacks.drawn.families import DRAWN_SET
from relgraph.attacks.harmless import Changed
from relgraph.attacks.store import open_adversarial_set
from relgraph.detectors.evidence.sets import Role
from relgraph.pipeline.stages.labels import clean_images
from relgraph.pipeline.stages.parameters import ImageSet
from relgraph.pipeline.stages.task import Task
from relgraph.storage.reader import Shard
from relgraph.storage.tables import Table


def set_images(task: Task[object], images: ImageSet, input_name: str) -> Table:
    if images.role is Role.ATTACKED:
        return open_adversarial_set(task.inputs[input_name])
    if images.change is None:
        return clean_images(task)
    return Changed(clean_images(task).where("part", *images.parts), images.change, task.seed)


def shard_images(task: Task[object], images: ImageSet | None) -> Table:
    """One shard of an adversarial set or, for None, of the drawn inputs. Else a shard's share."""
    if images is None:
        return Shard(task.input("images"), DRAWN_SET)
    table = set_images(task, images, "images")
    return table if "images" in task.by_shard else table.select(task.rows(len(table)))
