"""A Hugging Face image processor, or its settings, turned into steps that can be stored."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from PIL import Image

from relgraph.data.decoding.steps import CenterCrop, Picture, Resize, Step, ToTensor, apply_steps
from relgraph.data.decoding.transforms import Translation, UnstorableStepError, interpolation_name
from relgraph.settings import Json

# The families whose settings alone say what they do, and what a bare number as `size` means.
_SQUARE = ("ViT", "DeiT", "Beit", "Siglip")
_SHORTER_SIDE = ("Bit", "CLIP", "ConvNext", "MobileNetV1", "MobileNetV2")
_SWITCHES = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb"}
_CONVNEXT_STRETCHES_FROM = 384
_PROBE_SIZES = ((93, 140), (301, 250))


def from_processor(processor: Any) -> Translation:
    """It is run, to check that its class does no more than its settings say."""
    name = type(processor).__name__
    on_tensors = getattr(processor, "backend", None) == "torchvision" or name.endswith("Fast")
    translation = _translate(processor.to_dict(), name, on_tensors)
    for size in _PROBE_SIZES:
        image: Picture = Image.fromarray(
            np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
        )
        theirs = np.asarray(processor(image, return_tensors="pt")["pixel_values"][0])
        image, _ = apply_steps([*translation.steps, ToTensor()], image)
        ours = (np.asarray(image).T - translation.mean) / translation.std
        if ours.T.shape != theirs.shape or not np.allclose(ours.T, theirs, atol=1e-4):
            raise UnstorableStepError(f"{name}, which does more than its settings say,")
    return translation


def from_settings(settings: Json) -> Translation:
    """As in `preprocessor_config.json`."""
    name = settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""
    if name and _family(name) not in _SQUARE + _SHORTER_SIDE:
        raise UnstorableStepError(f"{name}, unless you give the processor itself,")
    return _translate(settings, name, name.endswith("Fast"))


def _family(name: str) -> str:
    return name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]


def _translate(settings: Json, name: str, on_tensors: bool) -> Translation:
    for key, value in settings.items():
        if key.startswith("do_") and value and key not in _SWITCHES | {"do_reduce_labels"}:
            raise UnstorableStepError(f"`{key}`")
    translation = Translation([ToTensor(dtype="uint8")] if on_tensors else [])
    if settings.get("do_resize", True):
        translation.steps += _resizing(settings, name, 2 if on_tensors else 1)
    if settings.get("do_center_crop"):
        translation.steps.append(
            CenterCrop(size=_size(settings["crop_size"], name), rounding="down")
        )
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    translation.normalise(0, 1 / (255 * factor))
    if settings.get("do_normalize", "image_mean" in settings):
        translation.normalise(settings["image_mean"], settings["image_std"])
    return translation


def _resizing(settings: Json, name: str, version: Literal[1, 2]) -> list[Step]:
    size, crop_pct = _size(settings["size"], name), settings.get("crop_pct")
    crops: list[Step] = []
    means_a_square = _family(name) in _SQUARE if name else not settings.get("do_center_crop")
    if crop_pct and isinstance(size, int) and size < _CONVNEXT_STRETCHES_FROM:
        size, crops = int(size / crop_pct), [CenterCrop(size=size, rounding="down")]
    elif isinstance(size, int) and (crop_pct or (size == settings["size"] and means_a_square)):
        size = size, size
    interpolation = interpolation_name(settings.get("resample", Image.Resampling.BILINEAR))
    return [Resize(size=size, interpolation=interpolation, version=version), *crops]


def _size(given: Any, name: str) -> Any:
    if not isinstance(given, Mapping):
        return given
    sides = {key: value for key, value in given.items() if value is not None}
    if sides.keys() == {"height", "width"}:
        return sides["height"], sides["width"]
    if sides.keys() == {"shortest_edge"}:
        return sides["shortest_edge"]
    raise UnstorableStepError(f"{name} with the size {sides}".strip())
