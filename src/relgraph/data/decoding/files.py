"""An image file in any form: a path, encoded bytes, an open file, or an image that Pillow holds."""

import inspect
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

MAX_PIXELS = 2 * 89_478_485  # Pillow's own limit
_LONGEST_NAME = 1000
_BYTES = bytes, bytearray, memoryview


def is_file(given: object) -> bool:
    return isinstance(given, (str, os.PathLike, Image.Image, *_BYTES)) or hasattr(given, "read")


def is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;")


@dataclass(frozen=True)
class Limits:
    n_bytes: float = math.inf
    n_pixels: int = MAX_PIXELS

    def check_bytes(self, count: int) -> None:
        if count > self.n_bytes:
            raise OSError(f"it has over {self.n_bytes:,} bytes")

    def check_pixels(self, count: float) -> None:
        if count > self.n_pixels:
            raise OSError(f"it has over {self.n_pixels:,} pixels")


@dataclass(frozen=True)
class ImageFile:
    given: Any
    position: int = 0
    """Among the caller's inputs, to name one that has no path."""
    limits: Limits = Limits()

    def __str__(self) -> str:
        return str(self.given)[:_LONGEST_NAME] if self.path else f"<input {self.position}>"

    @property
    def path(self) -> Path | None:
        return Path(self.given) if isinstance(self.given, str | os.PathLike) else None

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """The encoded bytes from their start. A caller's own file stays open."""
        if path := self.path:
            with path.open("rb") as file:
                self.limits.check_bytes(os.fstat(file.fileno()).st_size)
                yield file
        else:
            yield io.BytesIO(self._content())

    def _content(self) -> bytes:
        if isinstance(self.given, Image.Image):
            self.limits.check_pixels(math.prod(self.given.size))
            self.given.save(encoded := io.BytesIO(), "TIFF")
            return encoded.getvalue()
        if isinstance(self.given, _BYTES):
            self.limits.check_bytes(memoryview(self.given).nbytes)
            return bytes(self.given)
        if inspect.iscoroutinefunction(self.given.read) or isinstance(self.given, io.TextIOBase):
            raise OSError("give its bytes, or a file that is open in binary mode and not async")
        if getattr(self.given, "seekable", bool)():
            self.given.seek(0)  # as Pillow does
        content = io.BytesIO()
        while block := self.given.read(1 << 20):
            content.write(block)
            self.limits.check_bytes(content.tell())
        return content.getvalue()
