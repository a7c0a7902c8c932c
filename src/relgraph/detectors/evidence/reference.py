"""The activations of the reference images."""

from collections.abc import Iterator

from torch import nn

from relgraph.graphs.tracing.activations import ActivationRecorder
from relgraph.storage.tables import MemoryTable, Table, image_shape

MAX_REFERENCE_IMAGES = 5000


def reference_activations(model: nn.Module, images: Table) -> Iterator[Table]:
    """In batches, with their labels."""
    recorder, images = ActivationRecorder(model), images.select(slice(MAX_REFERENCE_IMAGES))
    for batch in images.batches(recorder.batch_size(image_shape(images))):
        columns = recorder(batch.read("image"))
        layers = {name: columns[name] for name in columns if name.startswith("layer_")}
        yield MemoryTable(layers | {"label": batch.read("label")})
