"""Digests of content: of settings, of a user's files, and of code with all that it imports."""

import ast
import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from relgraph import plugins
from relgraph.data.listing import portable
from relgraph.errors import InputError
from relgraph.storage.atomic import write_json

_LIBRARY = Path(__file__).parents[1]
# A file changed within one tick of the file system's clock could keep its timestamps.
_SETTLED_NS = 2 * 10**9


def digest(content: Any) -> str:
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


class Fingerprints:
    """Reads a file again only when its size, inode or timestamps have changed."""

    def __init__(self, memory: Path) -> None:
        self._memory, self._changed = memory, False
        self._known: dict[str, list[Any]] = {}
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(memory.read_text())
        self.of_code = cache(self._of_code)
        self._imported = cache(self._imported_files)

    def save(self) -> None:
        if self._changed:
            with contextlib.suppress(OSError):  # it only saves time
                write_json(self._memory, self._known)

    def of_file(self, path: Path) -> str:
        return self._remembered("sha256", path, _sha256)

    def of_files(self, root: Path, files: Iterable[Path]) -> str:
        """Covers names too: an image in another class folder is other data."""
        return digest([(portable(f.relative_to(root).as_posix()), self.of_file(f)) for f in files])

    def _of_code(self, reference: str) -> str:
        """Covers the referenced module, and what it imports from its own project, however late."""
        start = plugins.source_file(reference)
        root = next(folder for folder in start.parents if not (folder / "__init__.py").exists())
        roots = (root,) if start.is_relative_to(_LIBRARY) else (root, Path.cwd())
        # Among installed packages, only the module's own is its project.
        is_installed = root.name.endswith("-packages") or start.is_relative_to(_LIBRARY)
        scope = root / start.relative_to(root).parts[0] if is_installed else None
        found, queue = {start}, [start]
        while queue:
            for file in self._imported(queue.pop(), roots):
                in_scope = scope is None or file.is_relative_to(scope)
                # The library's front page names every stage.
                if in_scope and file not in found and file != _LIBRARY / "__init__.py":
                    found.add(file)
                    queue.append(file)
        return digest(sorted((file.name, self.of_file(file)) for file in found))

    def _imported_files(self, file: Path, roots: tuple[Path, ...]) -> list[Path]:
        files: list[Path] = []
        for level, name in self._remembered("imports", file, _imports):
            for base in [file.parents[level - 1]] if level else roots:
                files += _modules_along(base, name.split("."))
        return files

    def _remembered(self, kind: str, path: Path, compute: Callable[[Path], Any]) -> Any:
        try:
            stat = path.stat()
            stamp = [stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns]
            key = f"{kind} {path.absolute()}"
            if (known := self._known.get(key)) and known[0] == stamp:
                return known[1]
            value = compute(path)
        except (OSError, SyntaxError) as error:
            raise InputError(f"cannot read {path}: {error}") from error
        if time.time_ns() - stat.st_ctime_ns > _SETTLED_NS:
            self._known[key], self._changed = [stamp, value], True
        return value


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _imports(path: Path) -> list[tuple[int, str]]:
    """Each imported name, with the number of dots before it."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(node.level, f"{node.module or ''}.{a.name}".lstrip(".")) for a in node.names]
    return names


def _modules_along(folder: Path, parts: list[str]) -> Iterator[Path]:
    for part in parts:
        folder = folder / part
        for file in (folder / "__init__.py", folder.with_name(f"{part}.py")):
            if file.is_file():
                yield file
        if not folder.is_dir():
            return
