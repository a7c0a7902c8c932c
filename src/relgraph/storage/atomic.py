"""Writing a file so that it appears whole or not at all."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def atomic_path(path: str | Path, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path, and move what was written there onto `path`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(path)
    try:
        if private:
            partial.touch(0o600, exist_ok=False)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_file(output: Path | None) -> Iterator[Path]:
    """A temporary path, which counts among the partial files of `output` if one is given."""
    with ExitStack() as stack:
        output = output or Path(stack.enter_context(TemporaryDirectory()), "scratch")
        output.parent.mkdir(parents=True, exist_ok=True)
        scratch = _partial(output)
        stack.callback(scratch.unlink, missing_ok=True)
        yield scratch


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def write_text(path: str | Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: str | Path, content: object) -> None:
    write_text(path, json.dumps(content))


def remove_partial_files(path: Path) -> None:
    """Remove what killed writers of `path` left behind."""
    for leftover in path.parent.glob(f".{path.name}.*.partial"):
        leftover.unlink(missing_ok=True)
