"""What `Guard.fit` learns from a `transform`: the recipe for files, and the normalisation."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Subset

from relgraph.config import parse_settings
from relgraph.data.decoding import processors
from relgraph.data.decoding.files import ImageFile
from relgraph.data.decoding.recipe import FileSettings, Recipe
from relgraph.data.decoding.steps import Fit, Grayscale, Step, final_size
from relgraph.data.decoding.transforms import Translation, from_timm, from_torchvision
from relgraph.data.settings import DatasetSettings
from relgraph.data.sources.folder_recipe import choose_recipe
from relgraph.errors import InputError
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.settings import Json

_PROCESSOR_KEYS = {"size", "image_processor_type", "feature_extractor_type"}


class ServingTransform:
    """How the user's model gets its inputs, as far as they have said."""

    def __init__(self, transform: object, images: object) -> None:
        self._translation = None if transform is None else _translate(transform)
        self._is_given = transform is not None
        self._refusal: str | None = None
        if not self._is_given and (found := _transforms_of(images)):
            try:
                first, *others = map(_translate, found)
                if any(repr(other) != repr(first) for other in others):
                    raise InputError("its datasets have different ones")
                self._translation = first
            except InputError as error:
                self._give_up(error)

    @property
    def is_unknown(self) -> bool:
        return self._translation is None and self._refusal is None

    @property
    def size(self) -> tuple[int, int] | None:
        return final_size(self._translation.steps) if self._translation else None

    def normalisation(self, mean: list[float] | None, std: list[float] | None) -> Json:
        """The `mean` and `std` to apply before the model, from those that were given beside."""
        if (found := self._normalisation) is None:
            return {"mean": mean, "std": std}
        pairs = (found["mean"], mean or [0]), (found["std"], std or [1])
        if (mean, std) != (None, None) and not all(_agree(*pair) for pair in pairs):
            raise InputError(
                f"the transform normalises by the mean {found['mean']} and the std {found['std']}, "
                f"and the model is also given the mean {mean} and the std {std}: keep one"
            )
        return found

    def tensor_form(self, sample: Tensor, files: FileSettings, crop: bool | None) -> TensorForm:
        """The sample shows whether the user's tensors are from before a Normalize, or after it."""
        shape = tuple(sample.shape[1:])
        if self._translation is not None and crop is None:
            try:
                self._check_shape(self._translation.steps, shape)
                files = files.model_copy(update={"transform": self._translation.steps})
            except InputError as error:
                if self._is_given:
                    raise
                self._give_up(error)
        if crop is None:
            form = TensorForm(files.recipe(shape).model_copy(update={"refusal": self._refusal}))
        else:
            form = TensorForm(files.recipe(shape, [Fit(size=shape[1:], crop=crop)]))
        if not sample.is_floating_point() or sample.isnan().any() or form.holds(sample):
            return form
        if self._refusal is not None:
            raise InputError(f"the loader's images lie outside [0, 1], and {self._refusal}")
        return TensorForm(form.recipe, **self._normalisation or {})

    def file_recipe(
        self,
        files: Sequence[ImageFile],
        settings: FileSettings,
        crop: bool | None,
        size: Sequence[int] | None,
        channels: Literal[1, 3] | None,
    ) -> tuple[Recipe, bool]:
        """As the pipeline chooses one for a folder. Also whether bytes hold what it gives."""
        if self._refusal is not None:
            raise InputError(f"its files cannot be read, since {self._refusal}")
        steps = self._translation.steps if self._translation and crop is None else None
        given = settings.model_dump(include={"background", "upright", "white"})
        given |= {"transform": steps, "size": size, "crop": crop is not False, "channels": channels}
        dataset = DatasetSettings.model_construct(**given)
        recipe, white, dtype = choose_recipe(files, dataset, None)
        return recipe, white == 255 and dtype == np.uint8

    def leave_out_normalisation(self) -> None:
        if self._translation is not None:
            self._translation = Translation(self._translation.steps)

    def _give_up(self, error: InputError) -> None:
        """A loader's tensors serve without its transform, so only files are refused."""
        self._translation = None
        self._refusal = f"the loader's own transform is of no use: {error}"

    @property
    def _normalisation(self) -> Json | None:
        if self._translation is None or not self._translation.normalises:
            return None
        return self._translation.normalisation

    def _check_shape(self, steps: Sequence[Step], shape: tuple[int, ...]) -> None:
        counts = [step.channels for step in steps if isinstance(step, Grayscale)]
        n_means = len((self._normalisation or {}).get("mean", ()))
        channels = n_means if n_means > 1 else counts[-1] if counts else shape[0]
        if (made := (channels, *(final_size(steps) or shape[1:]))) != shape:
            raise InputError(
                f"the transform makes images of the shape {made}, and those given have {shape}. "
                "Tensors are taken as already made: put them through the transform first"
            )


def _translate(transform: Any) -> Translation:
    transform = getattr(transform, "image_processor", transform)
    settings = transform.to_dict() if hasattr(transform, "to_dict") else transform
    if isinstance(settings, Mapping) and "kind" not in settings:
        try:
            if "input_size" in settings:
                return from_timm(dict(settings))
            if _PROCESSOR_KEYS & settings.keys() and callable(transform):
                return processors.from_processor(transform)
            if _PROCESSOR_KEYS & settings.keys():
                return processors.from_settings(dict(settings))
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(
                f"the transform's settings are incomplete or wrong: {error}"
            ) from error
    parts = transform if isinstance(transform, list | tuple) else [transform]
    if all(isinstance(part, str | Mapping) for part in parts):
        return Translation(list(parse_settings(FileSettings, {"transform": parts}).transform or []))
    return from_torchvision(transform)


def _transforms_of(images: object) -> list[object]:
    if isinstance(images, DataLoader | Subset):
        return _transforms_of(images.dataset)
    if isinstance(images, ConcatDataset):
        return [found for dataset in images.datasets for found in _transforms_of(dataset)]
    transform = getattr(images, "transform", None)
    return [] if transform is None else [transform]


def _agree(a: Sequence[float], b: Sequence[float]) -> bool:
    return (len(a) == len(b) or 1 in (len(a), len(b))) and np.allclose(a, b, atol=1e-6)
