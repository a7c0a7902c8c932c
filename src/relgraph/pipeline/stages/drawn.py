"""The stage that draws harmless changes and threats for one shard of the fit part."""

from relgraph.attacks.drawn.families import DRAWN_SET, FOR_FITTING
from relgraph.attacks.drawn.inputs import draw_inputs, drawing_seed, drawing_size, usual_budget
from relgraph.attacks.grid import grid_of
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.errors import InputError
from relgraph.pipeline.stages.labels import clean_images, with_model_labels
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import DrawInputs
from relgraph.pipeline.stages.task import Task
from relgraph.storage.writer import write_shard

_COLUMNS = "image", "family", "source_id", "label", "part"


def draw_shard(task: Task[DrawInputs]) -> None:
    given, model, dataset = task.parameters, model_for(task), Dataset(task.input("dataset"))
    reference, eps = with_model_labels(dataset.reference, task.input("model")), None
    try:
        eps = usual_budget(model, reference, given.eps) if given.has_threats else None
    except InputError as error:  # the named attacks may need no gradient
        print(f"no threats are drawn, since {error}")
    levels = grid_of(clean_images(task), dataset.header["white"]) if given.quantize else None
    sources = clean_images(task).where("part", Part.FIT)
    sources = sources.select(task.rows(len(sources)))
    with write_shard(task.outputs["images"], DRAWN_SET, task.provenance | {"eps": eps}) as shard:
        none = draw_inputs(model, sources.select(slice(0)), FOR_FITTING, eps, levels, ())
        shard.append({name: none.read(name) for name in _COLUMNS})  # in case no batch follows
        for index, batch in enumerate(sources.batches(drawing_size(dataset.shape))):
            seed = drawing_seed(task.seed, index, task.shard[0])
            drawn = draw_inputs(model, batch, FOR_FITTING, eps, levels, seed).where("is_usable", 1)
            shard.append({name: drawn.read(name) for name in _COLUMNS})
            print(f"{len(drawn)} inputs from {len(batch)} images", flush=True)
