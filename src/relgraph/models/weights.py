"""Loading a user's weights, however they were saved, without running code from the file."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from relgraph.errors import InputError

_WRAPPERS = {"module", "_orig_mod"}  # DataParallel's and torch.compile's
_CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "net")


class _Inert:
    """Stands in for whatever else a checkpoint holds, such as Lightning's hyperparameters."""

    def __init__(self, *args: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


def load_weights(network: nn.Module, path: Path) -> None:
    given = {_unwrapped(key): tensor for key, tensor in _state_dict(path).items()}
    own_names = {_unwrapped(key): key for key in network.state_dict()}
    prefix = _prefix([_unwrapped(name) for name, _ in network.named_parameters()], given, path)
    state = {
        own_names.get(name, name): tensor
        for key, tensor in given.items()
        if key.startswith(prefix) and (name := key.removeprefix(prefix))
    }
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model: {str(error)[:900]}") from error


def _state_dict(path: Path) -> dict[str, Tensor]:
    content = _read(path)
    if isinstance(content, Mapping):
        nested = (content.get(key) for key in _CONTAINERS)
        content = next((inner for inner in nested if isinstance(inner, Mapping)), content)
        if tensors := {key: value for key, value in content.items() if isinstance(value, Tensor)}:
            return tensors
    raise InputError(
        f"{path} holds no state dict. A whole pickled model is never loaded: save "
        "`model.state_dict()` instead"
    )


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        is_zip = zipfile.is_zipfile(path)  # torch's older format cannot be inspected
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        # torch keys its list by the object, so each name needs a class of its own.
        stand_ins: list[Any] = [(type("Inert", (_Inert,), {}), name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's restricted reader fails on damage in any way
        raise InputError(
            f"{path} is damaged, or is neither safetensors nor a state dict that loads with "
            "weights_only=True. Save `model.state_dict()` alone"
        ) from error


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _prefix(parameters: list[str], given: Mapping[str, Tensor], path: Path) -> str:
    """The attribute under which a training module, such as Lightning's, kept the network."""
    first = next(iter(parameters), "")
    prefixes = [
        prefix
        for key in given
        if key.endswith(first) and (prefix := key.removesuffix(first))[-1:] in ("", ".")
        if all(prefix + name in given for name in parameters)
    ]
    if len(prefixes) > 1 and "" not in prefixes:
        raise InputError(f"{path} holds several copies of the network, under {prefixes}: save one")
    return min(prefixes, key=len, default="")
