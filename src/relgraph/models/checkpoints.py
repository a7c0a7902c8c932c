"""Reading what torch's and safetensors' savers write, without running code from the file."""

import pickletools
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file

from relgraph.errors import InputError

_PICKLES_IN_THE_OLDER_FORMAT = 4  # three short ones come before the content
_NEWEST_PROTOCOL = 3  # that weights_only reads
# The only kinds of container that torch's reader fills.
_FILLED_BY = {"SETITEM": OrderedDict, "SETITEMS": OrderedDict, "APPEND": list, "APPENDS": list}

Instructions = list[tuple[pickletools.OpcodeInfo, Any, int | None]]


def read_checkpoint(path: Path) -> object:
    try:
        with path.open("rb") as file:
            if file.read(9)[8:] == b"{":
                return load_file(path)
            foreign = _named_classes(_instructions(file, path))
            # Torch prefers its own classes to these.
            stand_ins: list[Any] = [(_stand_in(kind), name) for name, kind in foreign.items()]
            with torch.serialization.safe_globals(stand_ins):
                file.seek(0)
                return torch.load(file, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # torch's restricted reader fails on damage in any way
        raise InputError(
            f"{path} is damaged, or is neither safetensors nor a state dict that loads with "
            "weights_only=True. Save `model.state_dict()` alone"
        ) from error


def _instructions(file: IO[bytes], path: Path) -> Instructions:
    """The file's pickle, disassembled."""
    file.seek(0)
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in members:
                raise InputError(f"{path} is a TorchScript archive: save `model.state_dict()`")
            found = list(pickletools.genops(archive.read(members["data.pkl"])))
    else:
        file.seek(0)
        found = [
            step for _ in range(_PICKLES_IN_THE_OLDER_FORMAT) for step in pickletools.genops(file)
        ]
    if any(code.proto > _NEWEST_PROTOCOL for code, _, _ in found):
        raise InputError(
            f"{path} was saved with a `pickle_protocol` above {_NEWEST_PROTOCOL}, which torch "
            "cannot load safely. Save it again without that argument"
        )
    return found


def _named_classes(instructions: Instructions) -> dict[str, type | None]:
    """Each class or function that a pickle names, and the container that it is filled as, if any.

    The stack here holds, in place of each object, the name of what made it.
    """
    kinds: dict[str, type | None] = {}
    stack: list[str | None] = []
    memo, marks = {}, list[int]()
    for code, argument, _ in instructions:
        if code.name == "MARK":
            marks.append(len(stack))
        elif code.name == "GLOBAL":
            module, name = argument.split(" ")
            renamed = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
            stack.append(dotted := ".".join(renamed))
            kinds.setdefault(dotted, None)
        elif code.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif code.name.endswith("GET"):
            stack.append(memo[argument])
        else:
            taken = code.stack_before
            if pickletools.markobject in taken:
                start = marks.pop() - taken.index(pickletools.markobject)
            else:
                start = len(stack) - len(taken)
            maker = (
                stack[start] if code.name in {"REDUCE", "NEWOBJ", "BUILD", *_FILLED_BY} else None
            )
            if maker and code.name in _FILLED_BY:
                kinds[maker] = _FILLED_BY[code.name]
            stack[start:] = [maker] * len(code.stack_after)
    return kinds


def _stand_in(container: type | None) -> type:
    """For whatever else a checkpoint holds, such as hyperparameters. Each name needs its own."""

    class Inert:
        def __new__(cls, *args: object) -> Any:
            return super().__new__(cls) if container is None else container()

        def __setstate__(self, state: object) -> None: ...

    return Inert
