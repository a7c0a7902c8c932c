"""The finished steps of a fit, kept on disk so that the same call resumes after Ctrl-C."""

import hashlib
import time
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Self

import platformdirs

from relgraph.errors import StoreError
from relgraph.storage.header import Format
from relgraph.storage.tensors import Arrays, read_tensors, with_prefix, write_tensors

_UNFINISHED = Format("unfinished-fit", 1, is_private=True)
_SECONDS_BETWEEN_SAVES = 120
_SECONDS_TO_KEEP = 7 * 24 * 3600


class Checkpoint:
    """It holds evidence and the secret key, and no image. A finished fit removes it."""

    def __init__(self, identity: object, folder: Path | bool) -> None:
        """`identity` is all that decides the steps' results. True stands for the user's cache."""
        self._owns_folder = folder is True
        if folder is True:
            folder = platformdirs.user_cache_path("relgraph") / "unfinished-fits"
        name = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        self._path = folder.expanduser() / f"unfinished-{name}.safetensors" if folder else None
        self._saved_at = time.monotonic()
        self.steps: dict[str, Arrays] = {}

    def __enter__(self) -> Self:
        if self._path is not None:
            with suppress(OSError):
                for path in self._path.parent.glob("unfinished-*.safetensors"):
                    if self._owns_folder and time.time() - path.stat().st_mtime > _SECONDS_TO_KEEP:
                        path.unlink()
            with suppress(StoreError):  # there is none, or a damaged one
                steps = defaultdict[str, Arrays](dict)
                for name, array in read_tensors(self._path, _UNFINISHED)[1].items():
                    step, _, column = name.rpartition("/")
                    steps[step][column] = array
                self.steps = dict(steps)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and not issubclass(kind, Exception):
            self._save()
        elif kind is None and self._path is not None:
            with suppress(OSError):
                self._path.unlink()

    def add(self, step: str, columns: Arrays) -> None:
        self.steps[step] = columns
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:  # in case it is killed
            self._save()

    def _save(self) -> None:
        arrays = {k: v for item in self.steps.items() for k, v in with_prefix(*item).items()}
        try:
            if self._path is not None:
                write_tensors(self._path, _UNFINISHED, {}, arrays)
        except OSError as error:
            warnings.warn(f"this fit cannot be resumed: {error}", stacklevel=2)
            self._path = None
        self._saved_at = time.monotonic()
