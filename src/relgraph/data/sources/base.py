"""What every kind of image data offers."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Listing:
    """One entry per image: the source's training split first, where it has one."""

    labels: np.ndarray
    classes: list[str]
    n_train: int | None
    """None where the source has no split."""
    groups: np.ndarray | None = None
    names: list[str] | None = None

    def groups_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[rows]


@dataclass(frozen=True)
class Census:
    """The sizes that planning needs, known without decoding or downloading."""

    n_train: int | None
    n_rest: int
    n_classes: int
    values_per_image: int
    sides: tuple[int, int] | None = None
    """The images' height and width, unless only decoding tells them."""
    levels: int | None = None
    """The value of white, where pixels are known to be whole numbers."""


class Pixels(Protocol):
    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def white(self) -> float: ...

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Images as NCHW, with values from 0 to `white`."""

    def digests(self, rows: np.ndarray) -> list[bytes]:
        """Equal only for identical images. It is quick, since nothing is decoded."""


class Source(ABC):
    @abstractmethod
    def census(self) -> Census: ...

    @abstractmethod
    def open(self) -> AbstractContextManager[tuple[Listing, Pixels]]: ...
