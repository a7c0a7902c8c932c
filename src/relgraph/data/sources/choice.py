"""Choosing the source that a dataset's settings describe."""

from pathlib import Path

from relgraph.data.settings import DatasetSettings
from relgraph.data.sources.arrays import NpzSource
from relgraph.data.sources.base import Source
from relgraph.data.sources.built_in import BuiltInSource
from relgraph.data.sources.folder_recipe import TimmModel
from relgraph.data.sources.folders import FolderSource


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
