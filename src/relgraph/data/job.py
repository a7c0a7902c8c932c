"""The dataset stage: split a source and stream it into a store."""

import math
from dataclasses import asdict
from pathlib import Path

import numpy as np

from relgraph.data.folders import FolderPixels
from relgraph.data.settings import DatasetSettings
from relgraph.data.source import Listing, blocks
from relgraph.data.sources import find_source
from relgraph.data.split import Part, split_held_out, stratified_order, stratified_positions
from relgraph.data.store import DATASET
from relgraph.errors import InputError
from relgraph.storage.columns import Ragged
from relgraph.storage.task import Task
from relgraph.storage.writer import write_shard


def prepare_dataset(task: Task) -> None:
    settings = DatasetSettings(**task.parameters["dataset"], path=task.locations.get("path"))
    output = task.outputs["dataset"]
    source = find_source(settings, Path(task.locations["downloads"]), output)
    with source.open() as (listing, pixels):
        rng = np.random.default_rng(task.seed)
        rows, parts = _assign_parts(listing, settings, task.parameters["trains"], rng)
        fields = {
            **task.provenance,
            "classes": listing.classes,
            "shape": pixels.shape,
            "white": pixels.white,
            "decoding": asdict(pixels.decoding) if isinstance(pixels, FolderPixels) else None,
        }
        with write_shard(output, DATASET, fields) as shard:
            for block in blocks(np.arange(len(rows)), math.prod(pixels.shape)):
                columns = {"pixels": pixels.read(rows[block]), "part": parts[block]}
                shard.append(columns | _describe(listing, rows[block]))


def _assign_parts(
    listing: Listing, settings: DatasetSettings, trains: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The source's rows in the order they are stored, and the part of each."""
    labels, groups = listing.labels, listing.groups
    if listing.n_train is not None:
        is_train = np.arange(len(labels)) < listing.n_train
    elif trains:
        is_train = stratified_positions(labels, groups, rng) >= settings.held_out
    else:
        is_train = np.zeros(len(labels), bool)
    if trains and not is_train.any():
        raise InputError("no images are left to train on: give more, or lower `held_out`")
    train, held_out = np.flatnonzero(is_train), np.flatnonzero(~is_train)
    train = train[stratified_order(labels[train], rng)][: settings.max_train]
    held_out = held_out[stratified_order(labels[held_out], rng)][: settings.max_held_out]
    held_out_groups = None if groups is None else groups[held_out]
    parts = split_held_out(labels[held_out], held_out_groups, not len(train), rng)
    for part in list(Part)[Part.FIT if len(train) else Part.REFERENCE :]:
        if part not in parts:
            raise InputError(
                f"the {len(held_out)} held-out images leave the {part.name.lower()} part empty: "
                "give more images, or more groups"
            )
    train_parts = np.full(len(train), Part.TRAIN, np.uint8)
    return np.concatenate([train, held_out]), np.concatenate([train_parts, parts])


def _describe(listing: Listing, rows: np.ndarray) -> dict[str, np.ndarray | Ragged]:
    n_train = listing.n_train or 0
    columns: dict[str, np.ndarray | Ragged] = {
        "label": listing.labels[rows].astype(np.int64),
        "source_id": np.where(rows < n_train, rows, rows - n_train),
    }
    if listing.names is not None:
        encoded = [listing.names[row].encode(errors="surrogateescape") for row in rows]
        names = [np.frombuffer(name, np.uint8) for name in encoded]
        columns["name"] = Ragged.from_rows(names, np.uint8)
    return columns
