"""Digests of content: of settings, of a user's files, and of code with all that it imports."""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

from relgraph import plugins
from relgraph.errors import InputError
from relgraph.pipeline import imports
from relgraph.pipeline.imports import LIBRARY
from relgraph.pipeline.stages.task import as_json
from relgraph.settings import Json, portable
from relgraph.storage.atomic import write_json
from relgraph.storage.checksums import sha256

# A file changed within one tick of the file system's clock could keep its timestamps.
_SETTLED_NS = 2 * 10**9
# These name every stage, and do nothing themselves.
_DECLARATIONS = {LIBRARY / "__init__.py", LIBRARY / "pipeline/stages/parameters.py"}
T = TypeVar("T")


def digest(content: object) -> str:
    return hashlib.sha256(as_json(content).encode()).hexdigest()[:20]


class Fingerprints:
    """Reads a file again only when its size, inode or timestamps have changed."""

    def __init__(self, memory: Path) -> None:
        self._memory, self._changed = memory, False
        self._known: Json = {}
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(memory.read_text())
        self._closure, self._imported = cache(self._imported_from), cache(self._imported_files)
        self._codes: dict[tuple[str, str], str] = {}

    def save(self) -> None:
        if self._changed:
            with contextlib.suppress(OSError):  # it only saves time
                write_json(self._memory, self._known)

    def of_file(self, path: Path) -> str:
        return self._remembered("checksum", path, sha256)

    def of_files(self, root: Path, files: Iterable[Path]) -> str:
        """Covers names too: an image in another class folder is other data."""
        return digest([(portable(f.relative_to(root).as_posix()), self.of_file(f)) for f in files])

    def of_code(self, reference: str, arguments: Json | None = None) -> str:
        """Covers the referenced module, and what it imports from its own project, however late.

        `arguments` are those that it is called with, if it is a factory.
        """
        key = reference, digest(arguments)
        if key not in self._codes:
            self._codes[key] = self._of_code(reference, arguments)
        return self._codes[key]

    def _of_code(self, reference: str, arguments: Json | None) -> str:
        start = plugins.source_file(reference)
        files = self._closure(start)
        users = sorted(
            f for f in files if imports.is_project_file(f) and not f.is_relative_to(LIBRARY)
        )
        if any(self._parsed(file)["is_dynamic"] for file in users):
            files = files.union(*map(self._closure, self._loaded(reference, arguments, users)))
        return digest(sorted({(file.name, self._parsed(file)["checksum"]) for file in files}))

    def _imported_from(self, start: Path) -> set[Path]:
        found, queue, root = {start}, [start], plugins.import_root(start)
        while queue:
            for file in self._imported(queue.pop(), root):
                if file not in found and file not in _DECLARATIONS:
                    found.add(file)
                    queue.append(file)
        return found

    def _imported_files(self, file: Path, root: Path) -> list[Path]:
        files: list[Path] = []
        for level, name in self._parsed(file)["names"]:
            top = name.partition(".")[0]
            if level:
                files += imports.files_of(name, [file.parents[level - 1]])
            elif top == LIBRARY.name:
                files += imports.files_of(name, [LIBRARY.parent])
            elif not file.is_relative_to(LIBRARY):
                # Among installed packages, only the module's own is its project.
                near = imports.files_of(name, [root, Path.cwd()])
                files += (
                    f for f in near if imports.is_project_file(f) or file.is_relative_to(root / top)
                )
                files += imports.project_files_of(name)
        return files

    def _parsed(self, file: Path) -> Json:
        return self._remembered("module", file, imports.parse_module)

    def _loaded(self, reference: str, arguments: Json | None, known: list[Path]) -> list[Path]:
        """Only running code shows where it imports from, so that is done again only after edits."""

        def state(files: Iterable[Path]) -> str:
            return digest([(file, file.is_file() and self.of_file(file)) for file in files])

        key = f"loaded {digest([reference, arguments])}"
        before, names = self._known.get(key, [None, []])
        files = list(map(Path, names))
        if before != state([*known, *files]):
            files = imports.loaded_by(reference, arguments)
            self._known[key], self._changed = [state([*known, *files]), list(map(str, files))], True
        return files

    def _remembered(self, kind: str, path: Path, compute: Callable[[Path], T]) -> T:
        try:
            stat = path.stat()
            stamp = [stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns]
            key = f"{kind} {path.absolute()}"
            if (known := self._known.get(key)) and known[0] == stamp:
                return cast(T, known[1])
            value = compute(path)
        except (OSError, SyntaxError) as error:
            raise InputError(f"cannot read {path}: {error}") from error
        if time.time_ns() - stat.st_ctime_ns > _SETTLED_NS:
            self._known[key], self._changed = [stamp, value], True
        return value
