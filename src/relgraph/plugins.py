"""Finding code by name: `module:attribute`, `file.py:attribute`, or a timm model's name."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from relgraph.errors import InputError, unknown
from relgraph.settings import Settings


class BuiltIn(NamedTuple):
    settings: type[Settings]
    reference: str
    """The class that adds the code to those settings."""


def source_file(reference: str) -> Path:
    """Locate the file behind a reference without running any of it."""
    location, _ = _split(reference)
    if location.endswith(".py"):
        path = Path(location).expanduser()
        if not path.is_file():
            raise InputError(f"{location!r} does not exist (relative paths start at {Path.cwd()})")
        return path.absolute()
    if location == "__main__":
        raise InputError(f"{reference} cannot be imported: put it in a file of its own")
    _make_importable(Path.cwd())
    top, *parts = location.split(".")
    spec = find_spec(top) if top else None
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    if spec is None or spec.origin is None:
        raise InputError(f"no module {location!r} is installed, or lies in {Path.cwd()}")
    return Path(spec.origin)


def load(reference: str) -> Any:
    location, attribute = _split(reference)
    path = source_file(reference)
    try:
        module = _import_file(path) if location.endswith(".py") else import_module(location)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"cannot import {location}: {error}") from error
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(f"{location}: {unknown('name', attribute, public)}")
    return getattr(module, attribute)


def create(reference: str, options: Mapping[str, object]) -> Any:
    return load(reference)(**options)


def load_subclass(reference: str, interface: str) -> type[Settings]:
    """A user's attack or detector. `interface` refers to its base class."""
    found, base = load(reference), load(interface)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{reference} must be a subclass of relgraph.{base.__name__}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"{reference} must define {' and '.join(missing)}")
    return found


def create_timm_model(name: str, **arguments: Any) -> Any:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise InputError(unknown("timm model", name, timm.list_models()))
    try:
        return timm.create_model(name, **arguments)
    except (RuntimeError, OSError, TypeError) as error:
        raise InputError(f"timm cannot create {name!r}: {error}") from error


def require_extra(package: str, extra: str, user: str) -> None:
    if find_spec(package) is None:
        raise InputError(
            f"{user} needs {package}, which is not installed. It comes with relgraph's extra "
            f'`{extra}`: pip install ".[{extra}]" in a clone'
        )


def import_root(file: Path) -> Path:
    """The folder above the file's outermost package, or else its own."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def _split(reference: str) -> tuple[str, str]:
    location, _, attribute = reference.rpartition(":")
    if not location or not attribute.isidentifier():
        raise InputError(f"{reference!r} must read file.py:name or module:name")
    return location, attribute


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_file(path: Path) -> ModuleType:
    _make_importable(path.parent)  # the file may import its neighbours
    if (path.parent / "__init__.py").exists():  # and, in a package, do so relatively
        root = import_root(path)
        _make_importable(root)
        return import_module(".".join(path.relative_to(root).with_suffix("").parts))
    _make_importable(Path.cwd())
    # Named after the whole path, so that two files called model.py stay apart.
    name = "relgraph_plugin" + "".join(c if c.isalnum() else "_" for c in str(path))
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
