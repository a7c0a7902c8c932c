"""The header of every artifact: its format, and how it was made."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from relgraph.errors import StoreError
from relgraph.settings import Json

_LIBRARIES = (
    "numba",
    "numpy",
    "safetensors",
    "scipy",
    "sklearn",
    "timm",
    "torch",
    "torchattacks",
    "torchvision",
    "zarr",
)


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    is_private: bool = False
    """Such a file holds a key, and is created for its owner alone."""

    def header(self, fields: Mapping[str, object]) -> Json:
        libraries = {
            name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules
        }
        libraries |= {"python": platform.python_version(), "relgraph": version("relgraph")}
        return {
            "format": f"relgraph-{self.name}",
            "format_version": self.version,
            "libraries": libraries,
            **fields,
        }

    def check(self, header: Json, path: Path) -> None:
        if (found := header.get("format")) != f"relgraph-{self.name}":
            raise StoreError(f"{path} is not a relgraph-{self.name} file: its format is {found}")
        if header["format_version"] > self.version:
            raise StoreError(
                f"{path} has format version {header['format_version']}, and this relgraph reads "
                f"up to version {self.version}: upgrade relgraph"
            )
