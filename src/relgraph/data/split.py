"""Dividing source images into parts, stratified by class and keeping groups together."""

from enum import IntEnum

import numpy as np

FIT_SHARE, CALIBRATION_SHARE = 0.55, 0.15
REFERENCE_SHARE_OF_FIT = 0.3


class Part(IntEnum):
    TRAIN = 0
    REFERENCE = 1
    FIT = 2
    CALIBRATION = 3
    TEST = 4


def stratified_positions(
    labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Place each image in [0, 1), so that any interval holds its share of every class.

    The images of a group share one position, among those of the group's first class.
    """
    _, first, unit_of, sizes = np.unique(
        np.arange(len(labels)) if groups is None else groups,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    shuffled = rng.permutation(len(first))
    by_class = shuffled[np.argsort(labels[first][shuffled], kind="stable")]
    positions = np.empty(len(first))
    for units in np.split(by_class, np.flatnonzero(np.diff(labels[first][by_class])) + 1):
        # The random phase keeps the shares right even with one image in a class.
        ends = np.cumsum(sizes[units])
        positions[units] = (ends - sizes[units] * (1 - rng.random())) / sizes[units].sum()
    return positions[unit_of]


def shuffle_splits(
    labels: np.ndarray, is_train: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the held-out ones, each in an order whose prefixes are stratified."""
    train, held_out = (
        rows[np.argsort(stratified_positions(labels[rows], None, rng), kind="stable")]
        for rows in map(np.flatnonzero, (is_train, ~is_train))
    )
    return train, held_out


def split_held_out(
    labels: np.ndarray, groups: np.ndarray | None, needs_reference: bool, rng: np.random.Generator
) -> np.ndarray:
    """The part of each held-out image. Without a training split, the fit part gives a reference."""
    reference = FIT_SHARE * REFERENCE_SHARE_OF_FIT if needs_reference else 0.0
    bounds = [reference, FIT_SHARE, FIT_SHARE + CALIBRATION_SHARE]
    positions = stratified_positions(labels, groups, rng)
    return (Part.REFERENCE + np.searchsorted(bounds, positions, side="right")).astype(np.uint8)
