"""Loading the model that the pipeline stored."""

from pathlib import Path

import torch

from relgraph.errors import InputError
from relgraph.models.build import build_classifier
from relgraph.models.networks import Classifier
from relgraph.models.settings import MODEL, ModelSettings
from relgraph.models.training import load_state_arrays
from relgraph.runtime import seeded
from relgraph.storage.tensors import read_tensors


def load_model(
    path: str | Path, device: torch.device | str = "cpu", factory: str | None = None
) -> Classifier:
    """Rebuild a stored model, in evaluation mode.

    One that came from a factory needs that `factory` again: a file never chooses code to run.
    """
    header, arrays = read_tensors(path, MODEL)
    given = header["parameters"]["model"]
    if given.get("factory") is not None:
        if factory is None:
            raise InputError(
                f"{path} was built by the factory {given['factory']}: "
                "give it again, as `factory` or --factory"
            )
        given["factory"] = factory
    # The user's weights file may be gone; that there was one decides how the network is built.
    settings = ModelSettings(**given, weights=path if header["parameters"]["weights"] else None)
    with seeded(header["seed"]):
        sizes = header["shape"], header["n_dataset_classes"]
        model = build_classifier(settings, *sizes, described=header.get("huggingface"))
    model.class_names = header.get("class_names")
    load_state_arrays(model, arrays)
    if header["outputs"] is not None:
        model.outputs = torch.tensor(header["outputs"])
    return model.requires_grad_(False).to(device)
