"""Putting a user's weights into their network, under whichever names they were saved."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from relgraph.errors import InputError
from relgraph.models.checkpoints import read_checkpoint

_WRAPPERS = {"module", "_orig_mod"}  # DataParallel's and torch.compile's
_CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "net")
_DEEPEST_NESTING = 4


def load_weights(network: nn.Module, path: Path) -> None:
    content = _state_dict(path)
    given = dict(_entries(content))
    beside = {key for key, value in content.items() if isinstance(value, Mapping)}
    if not given:
        raise InputError(
            f"{path} holds no state dict. A whole pickled model is never loaded: save "
            "`model.state_dict()` instead"
        )
    expected = network.state_dict(keep_vars=True)
    expected_names = {_unwrapped(key): key for key in expected}
    prefix = _prefix(_tied_names(network), given, path)
    beside -= {name.partition(".")[0] for name in expected_names}
    state = {
        expected_names.get(name, name): value
        for key, value in given.items()
        if key.startswith(prefix) and (name := key.removeprefix(prefix))
        # Beside the weights, a checkpoint may keep an optimiser's state.
        if prefix or name.partition(".")[0] not in beside
    }
    # safetensors keeps one name of tied weights, and early BatchNorms counted no batches.
    by_identity = {id(expected[name]): value for name, value in state.items() if name in expected}
    for name, value in expected.items():
        if id(value) in by_identity or name.endswith("num_batches_tracked"):
            state.setdefault(name, by_identity.get(id(value), value))
    try:
        load_state(network, state)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model: {str(error)[:900]}") from error


def rows_of(path: Path, name: str) -> int | None:
    """The length of the file's tensor of that name, under any prefix."""
    entries = _entries(_state_dict(path))
    found = (v for key, v in entries if f".{key}".endswith(f".{name}") and isinstance(v, Tensor))
    return next(map(len, found), None)


def load_state(network: nn.Module, state: Mapping[str, object]) -> None:
    """With the modules' versions, which some read and which safetensors does not keep."""
    versioned: Any = OrderedDict(state)
    versioned._metadata = getattr(network.state_dict(), "_metadata", None)
    network.load_state_dict(versioned)


def _state_dict(path: Path) -> Mapping[object, object]:
    content = read_checkpoint(path)
    if not isinstance(content, Mapping):
        return {}
    nested = (content.get(key) for key in _CONTAINERS)
    return next((d for d in nested if isinstance(d, Mapping) and any(_entries(d))), content)


def _entries(content: Mapping[object, object], depth: int = 0) -> Iterator[tuple[str, object]]:
    """What a state dict may hold, under dotted names, from nested mappings too."""
    for key, value in content.items():
        name = _unwrapped(str(key))
        if isinstance(value, Tensor) or name.endswith("_extra_state"):
            yield name, value
        elif isinstance(value, Mapping) and depth < _DEEPEST_NESTING:
            inner = _entries(value, depth + 1)
            yield from ((f"{name}.{rest}".lstrip("."), leaf) for rest, leaf in inner)


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _tied_names(network: nn.Module) -> list[list[str]]:
    """Each parameter's names."""
    names: dict[int, list[str]] = {}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), []).append(_unwrapped(name))
    return list(names.values())


def _prefix(parameters: list[list[str]], given: Mapping[str, object], path: Path) -> str:
    """The attribute under which a training module, such as Lightning's, kept the network."""
    prefixes = {
        prefix
        for key in given
        for first in next(iter(parameters), [])
        if key.endswith(first) and (prefix := key.removesuffix(first))[-1:] in ("", ".")
        if all(any(prefix + name in given for name in names) for names in parameters)
    }
    if len(prefixes) > 1 and "" not in prefixes:
        raise InputError(
            f"{path} holds several copies of the network, under {sorted(prefixes)}: save one"
        )
    return min(prefixes, key=len, default="")
