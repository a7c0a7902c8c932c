"""Loading a guard, with the model that a command's options name."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from torch import nn

from relgraph import plugins
from relgraph.errors import InputError, unknown
from relgraph.guard.guard import Guard
from relgraph.guard.state import GUARD
from relgraph.models.build import call_factory
from relgraph.models.store import load_model
from relgraph.models.weights import load_weights
from relgraph.runtime import select_device
from relgraph.storage.tensors import read_header

_DEVICES = ("auto", "cpu", "cuda")


ModelOptions = tuple[Path | None, str | None, Path | None, str]
"""--model, --factory, --weights and --device."""


def load_guard(path: Path, options: ModelOptions) -> Guard:
    with redirect_stdout(sys.stderr):  # a user's module may print
        return Guard.load(path, choose_model(path, *options))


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
