"""What is asked of a model before it is attacked, in the pipeline and in a guard."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from relgraph.errors import InputError
from relgraph.models.accuracy import failing_classes, refuse_chance_accuracy
from relgraph.models.repeatability import refuse_unrepeatable
from relgraph.runtime import batch_size, predict_logits
from relgraph.storage.tables import Table, image_shape


def check_model(
    model: nn.Module,
    sample: Table,
    check_accuracy: bool,
    trained_here: bool = False,
    names: Mapping[int, str] | None = None,
) -> str:
    """On labelled images that it has not seen. Gives a report of its accuracy."""
    size = batch_size(model, image_shape(sample))
    refuse_unrepeatable(model, torch.from_numpy(sample.select(slice(size + 1)).read("image")), size)
    logits = torch.cat([predict_logits(model, b.read("image"), size) for b in sample.batches(size)])
    labels, predictions = sample.read("label"), logits.argmax(1).numpy()
    if labels.max() >= logits.shape[1]:
        raise InputError(
            f"the labels go up to {labels.max()}, and the model has {logits.shape[1]} outputs"
        )
    if check_accuracy:
        refuse_chance_accuracy(labels, predictions, trained_here)
    failing = failing_classes(labels, predictions, names)
    # A model that was trained here cannot have its classes in the wrong order.
    if failing and check_accuracy and not trained_here:
        raise InputError(
            f"some classes are never or seldom right: {failing}. The likely cause is class order: "
            "labels must be the model's output indices, which a config sets in the model's "
            "`classes`. If the model really is like this, turn `check_accuracy` off"
        )
    return f"accuracy on {len(labels)} images: {np.mean(labels == predictions):.2%}. {failing}"
