"""Choosing the source that a dataset's settings describe."""

from pathlib import Path

from relgraph.data.arrays import NpzSource
from relgraph.data.built_in import BuiltInSource
from relgraph.data.folder_recipe import TimmModel
from relgraph.data.folders import FolderSource
from relgraph.data.settings import DatasetSettings
from relgraph.data.source import Source


def find_source(
    settings: DatasetSettings,
    downloads: Path,
    output: Path | None = None,
    timm: TimmModel | None = None,
) -> Source:
    if settings.path is None:
        return BuiltInSource(str(settings.name), settings, downloads)
    if settings.path.is_dir():
        return FolderSource(settings.path, settings, timm)
    return NpzSource(settings.path, settings, output)
