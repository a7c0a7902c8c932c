"""The model that a command's options name."""

from pathlib import Path

import torch
from torch import nn

from relgraph import plugins
from relgraph.errors import InputError, unknown
from relgraph.guarding.store import GUARD
from relgraph.models.build import call_factory
from relgraph.models.store import load_model
from relgraph.models.weights import load_weights
from relgraph.runtime import select_device
from relgraph.storage.tensors import read_header

_DEVICES = ("auto", "cpu", "cuda")


def choose_model(
    guard: Path, stored: Path | None, factory: str | None, weights: Path | None, device: str
) -> nn.Module:
    read_header(guard, GUARD)  # a wrong first argument is the likelier mistake, so it comes first
    if device not in _DEVICES:
        raise InputError(unknown("device", device, _DEVICES))
    chosen = select_device(
        device if device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    )
    beside = guard.with_name("model.safetensors")
    if stored is not None or (weights is None and beside.exists()):
        return load_model(stored or beside, chosen, factory)
    if factory is None:
        raise InputError("name the model: --factory file.py:function with --weights, or --model")
    network = call_factory(factory, plugins.load(factory))
    if weights is not None:
        load_weights(network, weights)
    return network.to(chosen)
