"""The `dataset` section of an experiment."""

import re
from typing import Literal, Self

from pydantic import field_validator, model_validator

from relgraph.data.decoding.recipe import FileSettings
from relgraph.data.decoding.steps import overshoots
from relgraph.settings import Count, ExistingPath, Share, Size

DatasetName = Literal["mnist-5k", "mnist", "fashion-mnist", "cifar10", "svhn"]


class DatasetSettings(FileSettings):
    name: DatasetName | None = None
    """A built-in dataset."""
    path: ExistingPath | None = None
    """A folder of class folders, or an .npz file."""
    held_out: Share = 0.4
    """The share kept from training, where the data has no test split and a model is trained."""
    max_train: Count | None = None
    """Use at most this many training images."""
    max_held_out: Count | None = None
    """Use at most this many held-out images."""
    size: Size | None = None
    """Folders: the side, or [height, width], that every image is brought to."""
    crop: bool = True
    """Folders: reach `size` by scaling and cropping the centre, or else by stretching."""
    channels: Literal[1, 3] | None = None
    """Convert to grayscale or to colour."""
    layout: Literal["nchw", "nhwc"] | None = None
    """.npz: the order of the axes, where their sizes leave it open."""
    group: str | None = None
    """Folders: a regular expression on the path. Images with the same match stay together."""

    @field_validator("group")
    @classmethod
    def _must_compile(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either `name` or `path`")
        is_folder = self.path is not None and self.path.is_dir()
        if not is_folder and (self.size or self.group or not self.crop):
            raise ValueError(
                "`size`, `crop` and `group` apply to image folders. Arrays are resized with the "
                "model's `resize`, and grouped by an array named `groups`"
            )
        if self.transform is not None and (self.size or not self.crop):
            raise ValueError("give either a `transform`, or `size` and `crop`")
        if overshoots(self.transform or []):
            raise ValueError(
                "resizing floats in this way leaves [0, 1], where attacks work: resize before "
                "`to-tensor`, or give that `dtype: uint8`"
            )
        return self
