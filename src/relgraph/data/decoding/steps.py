"""The steps between a decoded image and a model's input, as data.

A step takes a PIL image or a tensor, and calls what the user's own pipeline calls, so that both
give the same values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, Literal, Self

from PIL import Image, ImageOps
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from relgraph.data.decoding.files import MAX_PIXELS
from relgraph.errors import InputError, unknown
from relgraph.settings import Count, Index, Settings, as_list, as_square

Picture = Any
"""A PIL image or a tensor, as torchvision takes them."""
# The most that the sizes of a filter's weights add up to. The other filters have no negative ones.
_GAINS = {"bicubic": 1.4, "lanczos": 1.7}
_LEVEL = 1.05 / 255
MAX_STEPS = 32
MAX_SIDE = 8192
Side = Annotated[Count, Field(le=MAX_SIDE)]
Box = Annotated[tuple[Side, Side], BeforeValidator(as_square)]
Interpolation = Literal[
    "nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "box", "hamming"
]
Fill = Annotated[list[float], BeforeValidator(as_list), Field(min_length=1, max_length=4)]


def _one_message(given: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(given)
    except ValidationError:
        raise ValueError(
            f"expected a side from 1 to {MAX_SIDE}, or [height, width], not {given!r:.60}"
        ) from None


class Step(Settings, ABC):
    @abstractmethod
    def __call__(self, image: Picture) -> Picture: ...

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The height and width of every result, where the step settles them."""
        return None


class Fit(Step):
    """Bicubic, to exactly this size: by scaling and cropping the centre, or else by stretching."""

    kind: Literal["fit"] = "fit"
    size: Box
    crop: bool = True

    def __call__(self, image: Picture) -> Picture:
        if image.size == (size := self.size[::-1]):
            return image
        if self.crop:
            return ImageOps.fit(image, size, Image.Resampling.BICUBIC)
        return image.resize(size, Image.Resampling.BICUBIC)

    @property
    def fixed_size(self) -> tuple[int, int]:
        return self.size


class Resize(Step):
    kind: Literal["resize"] = "resize"
    size: Annotated[Side | tuple[Side, Side], WrapValidator(_one_message)]
    """The shorter side, or [height, width]."""
    max_size: Count | None = None
    """The most that the longer side may become."""
    keep_ratio: Literal["cover", "contain"] | None = None
    """As timm does: scale until the image covers [height, width], or fits into it."""
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    version: Literal[1, 2] = 1
    """Of torchvision's transforms, which round tensors of bytes differently."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.max_size is not None and not isinstance(self.size, int):
            raise ValueError("`max_size` needs a single `size`: the shorter side")
        return self

    def __call__(self, image: Picture) -> Picture:
        size = self._size_for(*_size_of(image))
        if not 0 < size[0] * size[1] <= MAX_PIXELS:
            raise InputError(f"would be resized to {size[0]}×{size[1]} pixels")
        # Pillow always antialiases, and torchvision warns of it.
        antialias = self.antialias or isinstance(image, Image.Image)
        mode = _functional(1).InterpolationMode(self.interpolation)
        return _functional(self.version).resize(image, size, mode, antialias=antialias)

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        return None if isinstance(self.size, int) or self.keep_ratio else self.size

    def _size_for(self, height: int, width: int) -> list[int]:
        if self.keep_ratio is not None:
            box = (self.size, self.size) if isinstance(self.size, int) else self.size
            ratio = (min if self.keep_ratio == "cover" else max)(height / box[0], width / box[1])
            return [round(height / ratio), round(width / ratio)]
        if not isinstance(self.size, int):
            return list(self.size)
        short, long = self.size, int(self.size * max(height, width) / min(height, width))
        if self.max_size is not None and long > self.max_size:
            short, long = int(self.max_size * short / long), self.max_size
        return [long, short] if width <= height else [short, long]


class CenterCrop(Step):
    """A smaller image is padded first."""

    kind: Literal["center-crop"] = "center-crop"
    size: Box
    fill: Fill = [0]  # noqa: RUF012
    rounding: Literal["even", "down"] = "even"
    """Of an offset of half a pixel: torchvision's way, or Hugging Face's."""

    def __call__(self, image: Picture) -> Picture:
        spare = [have - want for have, want in zip(_size_of(image), self.size, strict=True)]
        if min(spare) < 0:
            rows, columns = (max(0, -extra) for extra in spare)
            padding = [columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2]
            image = Pad(padding=padding, fill=self.fill)(image)
        halves = (max(0, extra) / 2 for extra in spare)
        top, left = map(round if self.rounding == "even" else int, halves)
        return _functional(1).crop(image, top, left, *self.size)

    @property
    def fixed_size(self) -> tuple[int, int]:
        return self.size


class Pad(Step):
    kind: Literal["pad"] = "pad"
    padding: Annotated[list[Annotated[Index, Field(le=MAX_SIDE)]], BeforeValidator(as_list)]
    """All sides; or [left and right, top and bottom]; or [left, top, right, bottom]."""
    fill: Fill = [0]  # noqa: RUF012
    mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"

    @model_validator(mode="after")
    def _names_the_sides(self) -> Self:
        if len(self.padding) not in (1, 2, 4):
            raise ValueError("`padding` has one, two or four numbers")
        return self

    def __call__(self, image: Picture) -> Picture:
        is_pil = isinstance(image, Image.Image)
        is_gray = (len(image.getbands()) if is_pil else len(image)) == 1
        fill = self.fill[0] if is_gray or len(self.fill) == 1 else tuple(self.fill)
        return _functional(2).pad(image, self.padding, fill, self.mode)


class Grayscale(Step):
    kind: Literal["grayscale"] = "grayscale"
    channels: Literal[1, 3] = 1
    version: Literal[1, 2] = 1

    def __call__(self, image: Picture) -> Picture:
        return _functional(self.version).rgb_to_grayscale(image, self.channels)


class ToTensor(Step):
    """Later steps work on a tensor, where torch resamples a little differently from Pillow."""

    kind: Literal["to-tensor"] = "to-tensor"
    dtype: Literal["float32", "uint8"] = "float32"

    def __call__(self, image: Picture) -> Picture:
        is_pil = isinstance(image, Image.Image)
        tensor = _functional(1).pil_to_tensor(image) if is_pil else image
        is_scaled = not is_pil and tensor.is_floating_point()
        return tensor if is_scaled or self.dtype == "uint8" else tensor / 255


def _with_a_known_kind(given: object) -> object:
    given = {"kind": given} if isinstance(given, str) else given
    kinds = [step.model_fields["kind"].default for step in Step.__subclasses__()]
    if isinstance(given, dict) and given.get("kind") not in kinds:
        named = given.get("kind", next(iter(given), ""))
        raise ValueError(
            f"{unknown('kind of step', named, kinds)}. Write each as {{kind: resize, size: 256}}, "
            "and give normalisation as the model's `mean` and `std`"
        )
    return given


AnyStep = Annotated[
    Fit | Resize | CenterCrop | Pad | Grayscale | ToTensor,
    Field(discriminator="kind"),
    BeforeValidator(_with_a_known_kind),
]


def _fits_before_tensors(steps: list[Step]) -> list[Step]:
    kinds = [type(step) for step in steps]
    if ToTensor in kinds and Fit in kinds[kinds.index(ToTensor) :]:
        raise ValueError("`fit` works on images, so it comes before `to-tensor`")
    return steps


Steps = Annotated[
    list[AnyStep],
    Field(max_length=MAX_STEPS),
    BeforeValidator(as_list),
    AfterValidator(_fits_before_tensors),
]


def apply_steps(steps: Iterable[Step], image: Picture, change: float = 0) -> tuple[Picture, float]:
    """Also the most that a `change` to each of the image's values can become."""
    for step in steps:
        sides, image = tuple(_size_of(image)), step(image)
        if isinstance(step, Fit | Resize) and tuple(_size_of(image)) != sides:
            gain = _GAINS.get(step.interpolation if isinstance(step, Resize) else "bicubic", 1.0)
            change = (change * gain + _LEVEL) * gain + _LEVEL  # each axis, and its rounding
        elif isinstance(step, Grayscale):
            change += _LEVEL
    return image, change


def final_size(steps: Sequence[Step]) -> tuple[int, int] | None:
    sizing = [step for step in steps if not isinstance(step, Grayscale | ToTensor)]
    return sizing[-1].fixed_size if sizing else None


def overshoots(steps: Sequence[Step]) -> bool:
    """Whether values can leave [0, 1]: nothing clips floats after a bicubic resize."""
    is_float = False
    for step in steps:
        is_float |= isinstance(step, ToTensor) and step.dtype == "float32"
        if is_float and isinstance(step, Resize) and step.interpolation in ("bicubic", "lanczos"):
            return True
    return False


def _size_of(image: Picture) -> tuple[int, int]:
    return (image.height, image.width) if isinstance(image, Image.Image) else image.shape[-2:]


def _functional(version: int) -> ModuleType:
    """Imported late, since that takes seconds and most recipes do without."""
    return import_module("torchvision.transforms" + (".v2" if version == 2 else "") + ".functional")
