"""Loading the model that a command's options name, and a guard with it."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from relgraph.commands.options import ModelOptions
from relgraph.config import parse_settings
from relgraph.errors import InputError, unknown
from relgraph.guard.guard import Guard
from relgraph.guard.state import GUARD
from relgraph.models.ready import ready_network
from relgraph.models.settings import ModelSettings
from relgraph.models.store import load_model
from relgraph.runtime import select_device
from relgraph.settings import Json
from relgraph.storage.tensors import read_header

_DEVICES = ("auto", "cpu", "cuda")


def load_guard(path: Path, options: ModelOptions, rate: Json | None = None) -> Guard:
    """`rate` has --fpr and --among."""
    header = read_header(path, GUARD)  # a wrong first argument is the likelier mistake
    beside, is_named = path.with_name("model.safetensors"), options.weights or options.published
    if options.stored is None and not is_named and beside.exists():
        options = replace(options, stored=beside)
    if not (options.stored or options.factory or options.published):
        # A file never chooses what is downloaded or run.
        for option, name in header.get("published", {}).items():
            raise InputError(f"name the model. {path} was fitted with --{option} {name!r:.200}")
    with redirect_stdout(sys.stderr):  # a user's module may print
        guard = Guard.load(path, choose_model(options))
    if rate and any(value is not None for value in rate.values()):
        guard.calibrate(**rate)
    return guard


def choose_model(options: ModelOptions) -> nn.Module:
    if (device := options.device) not in _DEVICES:
        raise InputError(unknown("device", device, _DEVICES))
    chosen = select_device(
        device if device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    )
    if len(options.published) + bool(options.stored or options.factory) != 1:
        raise InputError(
            "name the model, by one of: --factory file.py:function with --weights, --timm NAME, "
            "--huggingface NAME, or --model"
        )
    if options.stored is not None:
        return load_model(options.stored, chosen, options.factory)
    given = options.published | {"factory": options.factory, "weights": options.weights}
    return ready_network(parse_settings(ModelSettings, given)).to(chosen)
