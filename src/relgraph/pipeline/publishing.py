"""Putting a run's results under readable names."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from relgraph.errors import InputError
from relgraph.storage.atomic import atomic_path, write_json


def copy_files(copies: Mapping[str, str]) -> None:
    for name, source in copies.items():
        with atomic_path(name) as partial:
            partial.write_bytes(Path(source).read_bytes())


def publish(copies: Mapping[str, str], links: Mapping[str, str], marker: Path) -> None:
    """The marker lists the links, so that the next run can take back those it no longer has."""
    for name in links:
        if Path(name).exists() and not Path(name).is_symlink():
            raise InputError(f"{name} is in the way of a link to the results: move it")
    for previous in marker.parent.glob(".published-*"):
        for link in map(Path, json.loads(previous.read_text())):
            if link.is_symlink():
                link.unlink()
        previous.unlink()
    copy_files(copies)
    for name, target in links.items():
        link = Path(name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent))
    write_json(marker, list(links))
