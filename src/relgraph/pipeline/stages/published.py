"""The stage that downloads a published model."""

from typing import Any, cast

from relgraph.data.decoding.processors import from_processor
from relgraph.data.decoding.steps import final_size
from relgraph.models.huggingface import download_network, download_processor
from relgraph.models.settings import PUBLISHED
from relgraph.models.training import state_arrays
from relgraph.pipeline.stages.parameters import DownloadWeights
from relgraph.pipeline.stages.task import Task
from relgraph.plugins import create_timm_model
from relgraph.storage.tensors import write_tensors


def download_weights(task: Task[DownloadWeights]) -> None:
    given, fields = task.parameters, task.provenance
    if given.timm is not None:
        network = create_timm_model(given.timm, pretrained=True)
    else:
        name = task.locations["huggingface"]
        network, served = download_network(name), from_processor(download_processor(name))
        described = {
            "config": cast(Any, network).config.to_dict(),
            "transform": [step.model_dump(mode="json") for step in served.steps],
            "preprocessing": served.normalisation | {"resize": final_size(served.steps)},
        }
        fields = fields | {"huggingface": described}
    write_tensors(task.outputs["weights"], PUBLISHED, fields, state_arrays(network))
