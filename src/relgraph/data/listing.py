"""Finding the image files in a folder."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from relgraph.errors import InputError

# HEIC and DICOM cannot be decoded. They are listed so that they are named, not skipped.
IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tif", ".tiff", ".webp", ".heic", ".heif", ".dcm"),
}
MAX_FOLDER_DEPTH = 32


def is_stray(name: str) -> bool:
    return name.startswith(".") or name in {"__MACOSX", "@eaDir", "__pycache__"}


def portable(name: str) -> str:
    """The same text whether macOS or Linux wrote the name."""
    return unicodedata.normalize("NFC", name)


def subfolders(folder: Path) -> list[Path]:
    found = [path for path in folder.iterdir() if path.is_dir() and not is_stray(path.name)]
    return sorted(found, key=lambda path: portable(path.name))


def image_files(
    folder: Path, suffixes: set[str] = IMAGE_SUFFIXES, depth: int = 0
) -> Iterator[Path]:
    """Every image file below `folder`, in order of name."""
    if depth > MAX_FOLDER_DEPTH:
        raise InputError(f"{folder} lies over {MAX_FOLDER_DEPTH} folders deep: is a link looping?")
    for entry in sorted(os.scandir(folder), key=lambda entry: portable(entry.name)):
        if is_stray(entry.name):
            continue
        path = folder / entry.name
        if entry.is_dir():
            yield from image_files(path, suffixes, depth + 1)
        elif path.suffix.lower() in suffixes:
            yield path
