"""A guard from a model and a folder, without a config."""

import os
from pathlib import Path

import yaml

from relgraph.commands.model_choice import choose_model
from relgraph.commands.options import ModelOptions
from relgraph.errors import InputError, StoreError
from relgraph.guard.guard import Guard
from relgraph.guard.state import GUARD
from relgraph.settings import Json
from relgraph.storage.tensors import read_header


def fit_command(folder: Path, model: ModelOptions, output: Path, options: Json) -> None:
    """`options` are arguments of `Guard.fit`, as they were typed."""
    _refuse_unusable(output)
    if model.factory and not (model.weights or model.stored):
        print("There are no --weights, so the factory's own are used.")
    for name in ("mean", "std"):
        options[name] = options[name] and options[name].strip("[]() ").replace(",", " ").split()
    options["transform"] = options["transform"] and typed_yaml(options["transform"])
    guard = Guard.fit(choose_model(model), folder, **options)
    guard.write(output, {"published": model.published})
    print(f"Wrote {output}")


def typed_yaml(text: str) -> object:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{text!r} is not YAML, as in a config: {error}") from error


def _refuse_unusable(output: Path) -> None:
    """Before the fit, which takes minutes. Only an earlier guard is replaced."""
    if not os.access(
        next(folder for folder in output.absolute().parents if folder.exists()), os.W_OK
    ):
        raise InputError(f"{output} cannot be written")
    if output.exists():
        try:
            read_header(output, GUARD)
        except StoreError:
            raise InputError(f"{output} exists and is no guard: choose another --output") from None
