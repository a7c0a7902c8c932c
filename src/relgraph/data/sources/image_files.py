"""Finding the image files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from relgraph.errors import InputError
from relgraph.settings import portable

# The last line's cannot be decoded. They are listed so that they are named, not skipped.
_IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm"),
    *(".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
    *(".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef", ".svg"),
}
_NO_IMAGES_TO_PILLOW = {"BUFR", "GRIB", "HDF5", "MPEG"}  # it only recognises these
# A TIFF or HEIF that Pillow does not know.
_SIGNATURES = (b"II*\0", b"MM\0*"), (b"ftyphei", b"ftypmif")
MAX_FOLDER_DEPTH = 32


def is_stray(name: str) -> bool:
    return name.startswith(".") or name in {"__MACOSX", "@eaDir", "__pycache__"}


def subfolders(folder: Path) -> list[Path]:
    found = [path for path in folder.iterdir() if path.is_dir() and not is_stray(path.name)]
    return sorted(found, key=lambda path: portable(path.name))


def entries(folder: Path, depth: int = 0) -> Iterator[Path]:
    """Every file below `folder` in order of name, and each stray folder in place of its own."""
    if depth > MAX_FOLDER_DEPTH:
        raise InputError(f"{folder} lies over {MAX_FOLDER_DEPTH} folders deep: is a link looping?")
    for entry in sorted(os.scandir(folder), key=lambda entry: portable(entry.name)):
        if entry.is_dir() and not is_stray(entry.name):
            yield from entries(folder / entry.name, depth + 1)
        else:
            yield folder / entry.name


def image_files(folder: Path) -> Iterator[Path]:
    return (path for path in entries(folder) if not is_stray(path.name) and is_image(path))


def is_image(path: Path) -> bool:
    """By its name, or else by its content. It may still be unreadable."""
    if path.suffix.lower() in _IMAGE_SUFFIXES and not is_stray(path.name):
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(12)
            if head.startswith(_SIGNATURES[0]) or head[4:].startswith(_SIGNATURES[1]):
                return True
            return Image.open(file).format not in _NO_IMAGES_TO_PILLOW
    except UnidentifiedImageError:
        return False
    except Exception:  # it starts like an image, or cannot be looked at
        return True
