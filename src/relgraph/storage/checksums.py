"""Checksums for a folder of files that cannot hold their own, such as tables and figures."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from relgraph.storage.atomic import write_json

CHECKSUMS = "checksums.json"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_checksums(folder: Path) -> None:
    files = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    checksums = {path.relative_to(folder).as_posix(): sha256(path) for path in files}
    checksums.pop(CHECKSUMS, None)
    write_json(folder / CHECKSUMS, checksums)


def is_damaged(folder: Path, checksum: Callable[[Path], str] = sha256) -> bool:
    """Whether a file of a finished folder is missing or has changed."""
    try:
        listed = json.loads((folder / CHECKSUMS).read_bytes())
    except FileNotFoundError:
        return False
    except ValueError:
        return True
    return any(
        not (folder / name).is_file() or checksum(folder / name) != expected
        for name, expected in listed.items()
    )
