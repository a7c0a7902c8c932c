"""Splitting a source, and streaming it into a dataset store."""

import math
from pathlib import Path

import numpy as np

from relgraph.data.duplicates import Seen, image_digests
from relgraph.data.pixels import blocks
from relgraph.data.settings import DatasetSettings
from relgraph.data.sources.base import Listing, Pixels, Source
from relgraph.data.sources.folders import FolderPixels
from relgraph.data.split import Part, shuffle_splits, split_held_out, stratified_positions
from relgraph.data.store import DATASET
from relgraph.errors import InputError
from relgraph.settings import Json
from relgraph.storage.tables import Column, Ragged
from relgraph.storage.writer import write_shard


def write_dataset(
    source: Source, settings: DatasetSettings, trains: bool, seed: int, output: Path, header: Json
) -> None:
    """If a model `trains` on a source without a split, some of its images are kept for that."""
    with source.open() as (listing, pixels), write_shard(output, DATASET, header) as shard:
        rng, distinct = np.random.default_rng(seed), _distinct_rows(pixels, listing)
        train, held_out = _choose_rows(listing, distinct, settings, trains, rng)
        # Files that differ may still decode alike. Training comes first, and so keeps its copy.
        seen, kept = Seen(), []
        for block in blocks(np.concatenate([train, held_out]), math.prod(pixels.shape)):
            images = pixels.read(block)
            is_new = seen.are_new(image_digests(images))
            shard.append({"pixels": images[is_new], **_describe(listing, block[is_new])})
            kept.append(block[is_new])
        train, held_out = (rows[np.isin(rows, np.concatenate(kept))] for rows in (train, held_out))
        n_repeats = len(listing.labels) - len(distinct) + seen.n_repeats
        if n_repeats:
            print(f"{n_repeats} images are left out, since each is identical to another")
        shard.append_beside({"part": _parts(listing, train, held_out, n_repeats, rng)})
        shard.fields |= {
            "classes": listing.classes,
            "shape": pixels.shape,
            "white": pixels.white,
            "recipe": pixels.recipe.model_dump() if isinstance(pixels, FolderPixels) else None,
            "n_repeats": n_repeats,
        }


def _distinct_rows(pixels: Pixels, listing: Listing) -> np.ndarray:
    """Of all the source's images: a given model has seen those past `max_train` too."""
    seen, rows = Seen(), np.arange(len(listing.labels))
    parts = blocks(rows, math.prod(pixels.shape))
    return np.asarray(
        rows[np.concatenate([seen.are_new(pixels.digests(block)) for block in parts])]
    )


def _choose_rows(
    listing: Listing,
    rows: np.ndarray,
    settings: DatasetSettings,
    trains: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the held-out ones, in the order they are stored."""
    labels = listing.labels
    if listing.n_train is not None:
        is_train = rows < listing.n_train
    elif trains:
        is_train = (
            stratified_positions(labels[rows], listing.groups_of(rows), rng) >= settings.held_out
        )
    else:
        is_train = np.zeros(len(rows), bool)
    if trains and not is_train.any():
        raise InputError("no images are left to train on: give more, or lower `held_out`")
    train, held_out = shuffle_splits(labels[rows], is_train, rng)
    return rows[train[: settings.max_train]], rows[held_out[: settings.max_held_out]]


def _parts(
    listing: Listing,
    train: np.ndarray,
    held_out: np.ndarray,
    n_repeats: int,
    rng: np.random.Generator,
) -> np.ndarray:
    labels, groups = listing.labels[held_out], listing.groups_of(held_out)
    parts = split_held_out(labels, groups, not len(train), rng)
    for part in list(Part)[Part.FIT if len(train) else Part.REFERENCE :]:
        if part not in parts:
            raise InputError(
                f"the {len(held_out)} held-out images leave the {part.name.lower()} part empty: "
                "give more images, or more groups"
                + (f". {n_repeats} are identical to others, and do not count" if n_repeats else "")
            )
    return np.concatenate([np.full(len(train), Part.TRAIN, np.uint8), parts])


def _describe(listing: Listing, rows: np.ndarray) -> dict[str, Column]:
    n_train = listing.n_train or 0
    columns: dict[str, Column] = {
        "label": listing.labels[rows].astype(np.int64),
        "source_id": np.where(rows < n_train, rows, rows - n_train),
    }
    if listing.names is not None:
        encoded = [listing.names[row].encode(errors="surrogateescape") for row in rows]
        names = [np.frombuffer(name, np.uint8) for name in encoded]
        columns["name"] = Ragged.from_rows(names, np.uint8)
    return columns
