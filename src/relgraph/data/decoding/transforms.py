"""A user's torchvision or timm pipeline, turned into steps that can be stored."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from pydantic import ValidationError

from relgraph.data.decoding.steps import CenterCrop, Grayscale, Pad, Resize, Step, ToTensor
from relgraph.errors import InputError
from relgraph.settings import Json

_TIMM_KEYS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
_TO_FLOATS = {"ToTensor", "MaybeToTensor"}
_TO_BYTES = {"PILToTensor", "MaybePILToTensor", "ToImage"}
_CONVERSIONS = {"ToDtype", "ConvertImageDtype"}
_WITHOUT_EFFECT = {"Identity", "ToPureTensor"}


class UnstorableStepError(InputError):
    def __init__(self, step: str) -> None:
        super().__init__(
            f"the transform's step {step} cannot be stored. A guard keeps resizing, centre crops, "
            "padding, grayscale, conversion to tensors and a final Normalize. Leave random steps "
            "out, and move any others into the model"
        )


@dataclass
class Translation:
    """The user's tensor is what `steps` give in [0, 1], minus `mean` and divided by `std`."""

    steps: list[Step] = field(default_factory=list)
    mean: float | np.ndarray = 0.0
    std: float | np.ndarray = 1.0

    def normalise(self, mean: ArrayLike, std: ArrayLike) -> None:
        self.mean = self.mean + self.std * np.asarray(mean, float).ravel()
        self.std = self.std * np.asarray(std, float).ravel()

    @property
    def normalises(self) -> bool:
        return not (np.allclose(self.mean, 0) and np.allclose(self.std, 1))

    @property
    def normalisation(self) -> Json:
        """`mean` and `std`, as lists of one length."""
        mean, std = np.broadcast_arrays(np.ravel(self.mean), np.ravel(self.std))
        return {"mean": mean.tolist(), "std": std.tolist()}


def from_timm(settings: Json) -> Translation:
    """From a model's `pretrained_cfg`, or what `resolve_data_config` makes of it."""
    from timm.data import create_transform

    given: Json = {key: settings[key] for key in _TIMM_KEYS if settings.get(key) is not None}
    given["input_size"] = tuple(given["input_size"])
    return from_torchvision(create_transform(**given))


def from_torchvision(transform: object) -> Translation:
    translation, parts = Translation(), _flattened(transform)
    names = set(map(_name, parts))
    # Without a step that takes a PIL image to a tensor, it is made for `decode_image`'s bytes.
    if names & _CONVERSIONS and not names & (_TO_FLOATS | _TO_BYTES):
        translation.steps.append(ToTensor(dtype="uint8"))
    for part in parts:
        if not _add(translation, part):
            described = " ".join(repr(part).split())
            raise UnstorableStepError(getattr(part, "__name__", described[:100]))
    return translation


def _flattened(transform: Any) -> list[object]:
    name = _name(transform)
    if name == "ImageClassification":  # what a torchvision model's `weights.transforms()` gives
        from torchvision import transforms as v1

        return [
            v1.Resize(
                transform.resize_size, transform.interpolation, antialias=transform.antialias
            ),
            v1.CenterCrop(transform.crop_size),
            v1.ToTensor(),
            v1.Normalize(transform.mean, transform.std),
        ]
    if name in ("Compose", "Sequential") or isinstance(transform, list | tuple):
        parts = getattr(transform, "transforms", transform)
        return [step for part in parts for step in _flattened(part)]
    return [transform]


def _name(part: object) -> str:
    """Empty for a user's own class, which may do anything under any name."""
    is_known = type(part).__module__.partition(".")[0] in ("torch", "torchvision", "timm")
    return type(part).__name__ if is_known else ""


def _add(translation: Translation, part: Any) -> bool:
    """Whether the part could be added."""
    name, steps = _name(part), translation.steps
    is_float = ToTensor() in steps
    if name == "Normalize":
        translation.normalise(part.mean, part.std)
    elif name in _TO_FLOATS | _TO_BYTES:
        steps.append(ToTensor(dtype="uint8" if name in _TO_BYTES else "float32"))
    elif name in _CONVERSIONS:
        if (dtype := _image_dtype(part.dtype)) not in ("torch.float32", "torch.float64"):
            return dtype == "torch.uint8" and not is_float
        steps.append(ToTensor())
        if not is_float and not getattr(part, "scale", True):
            translation.normalise(0, 1 / 255)
    elif name == "ToPILImage":  # which a file's image is from the start
        return not steps
    elif name == "RGB":
        return not any(isinstance(step, Grayscale) for step in steps)
    elif name not in _WITHOUT_EFFECT:
        step = None
        with suppress(ValidationError):  # an argument of a kind that no step takes
            step = _geometric_step(name, part)
        if step is None or (translation.normalises and not _can_precede_normalising(step, steps)):
            return False
        steps.append(step)
    return True


def _can_precede_normalising(step: Step, earlier: list[Step]) -> bool:
    """A resize can, and so can a crop that never pads."""
    last = earlier[-1] if earlier else None
    if isinstance(step, CenterCrop) and isinstance(last, Resize):
        may_shrink = last.max_size is not None or last.keep_ratio == "contain"
        return not may_shrink and bool(np.greater_equal(last.size, step.size).all())
    return isinstance(step, Resize)


def _image_dtype(dtype: object) -> str:
    if isinstance(dtype, dict):
        by_name = {getattr(kind, "__name__", kind): value for kind, value in dtype.items()}
        dtype = by_name.get("Image", by_name.get("Tensor", by_name.get("others")))
    return str(dtype)


def _geometric_step(name: str, part: Any) -> Step | None:
    version: Literal[1, 2] = 2 if ".v2." in type(part).__module__ else 1
    if name == "Resize" and part.size is not None:
        size = np.ravel(part.size).tolist()
        return Resize(
            size=size[0] if len(size) == 1 else tuple(size),
            max_size=part.max_size,
            interpolation=interpolation_name(part.interpolation),
            antialias=bool(part.antialias),
            version=version,
        )
    if name == "ResizeKeepRatio" and part.longest in (0, 1):
        is_random = part.random_scale_prob or part.random_aspect_prob
        if is_random or isinstance(part.interpolation, tuple):
            return None
        return Resize(
            size=part.size,
            keep_ratio="contain" if part.longest else "cover",
            interpolation=interpolation_name(part.interpolation),
        )
    pads_plainly = getattr(part, "padding_mode", "constant") == "constant"
    if name in ("CenterCrop", "CenterCropOrPad") and pads_plainly:
        return CenterCrop(size=tuple(part.size), fill=getattr(part, "fill", 0))
    if name == "Pad" and not isinstance(part.fill, dict) and np.min(part.padding) >= 0:
        return Pad(padding=part.padding, fill=part.fill, mode=part.padding_mode)
    if name == "Grayscale":
        return Grayscale(channels=part.num_output_channels, version=version)
    return None


def interpolation_name(mode: Any) -> Any:
    """From torchvision's modes, or Pillow's filters and their numbers."""
    if isinstance(mode, int):
        return Image.Resampling(mode).name.lower()
    return getattr(mode, "value", mode)
