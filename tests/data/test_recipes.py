"""A stored recipe gives the tensor that the user's own pipeline gives."""

import json

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import InterpolationMode, v2

from relgraph import Guard, RelgraphError
from relgraph.data.decoding.recipe import FileSettings, Recipe
from relgraph.guard.inputs.serving import ServingTransform
from relgraph.guard.inputs.tensor_form import TensorForm

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SUFFIXES = {
    "1": ["png", "bmp", "tif"],
    "L": ["png", "jpg", "tif", "pgm", "jp2"],
    "LA": ["png", "tif"],
    "P": ["png", "gif", "tif"],
    "RGB": ["png", "jpg", "webp", "tif", "ppm", "avif"],
    "RGBA": ["png", "webp", "tif"],
    "CMYK": ["jpg", "tif"],
}
sides = st.integers(4, 40)
sizes = sides | st.tuples(sides, sides)


def save(folder, size, mode="RGB", suffix="png", orientation=1):
    pixels = np.random.default_rng(size).integers(0, 256, (*size, 4), np.uint8)
    exif, path = Image.Exif(), folder / f"image.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(path, exif=exif.tobytes())
    return path


def read_image(transform, path, expected):
    """By a guard that was fitted on tensors like `expected`, and whose recipe was then stored."""
    sample = expected[None].clone()
    served = ServingTransform(transform, None)
    if served.normalisation(None, None)["std"]:
        sample = torch.cat([sample, sample - 9])  # as darker images would show
    form = served.tensor_form(sample, FileSettings(), None)
    stored = Recipe(**json.loads(json.dumps(form.recipe.model_dump())))
    return Guard(None, None, TensorForm(stored, form.mean, form.std), *[None] * 8).read_image(path)


@st.composite
def pipelines(draw):
    library = draw(st.sampled_from([v1, v2]))
    modes = [InterpolationMode(name) for name in ("nearest", "bilinear", "bicubic")]
    size, mode = draw(sizes), draw(st.sampled_from(modes))
    max_size = draw(st.none() | st.integers(41, 50)) if isinstance(size, int) else None
    choices = [
        library.Resize(size, mode, max_size, antialias=draw(st.booleans())),
        library.CenterCrop(draw(sizes)),
        library.Pad(draw(st.sampled_from([1, (1, 2), (0, 1, 2, 3)])), 0, "edge"),
        library.Pad(2),
        library.Grayscale(3),
    ]
    steps = draw(st.lists(st.sampled_from(choices), max_size=3))
    to_bytes, to_floats = (
        (v1.PILToTensor(), v1.ConvertImageDtype(torch.float32))
        if library is v1
        else (v2.ToImage(), v2.ToDtype(torch.float32, scale=True))
    )
    first, second = sorted(draw(st.lists(st.integers(0, len(steps)), min_size=2, max_size=2)))
    steps.insert(second, to_floats), steps.insert(first, to_bytes)
    ending = draw(st.sampled_from([[], [library.Normalize(MEAN, STD)], [library.Grayscale()]]))
    return library.Compose(steps + ending)


@pytest.mark.filterwarnings("ignore:Anti-alias")
@settings(max_examples=400)
@given(pipelines(), st.tuples(sides, sides), st.sampled_from(sorted(SUFFIXES)), st.data())
def test_read_image_equals_torchvisions_tensor(tmp_path, transform, size, mode, data):
    suffix, orientation = data.draw(st.sampled_from(SUFFIXES[mode])), data.draw(st.integers(1, 8))
    path = save(tmp_path, size, mode, suffix, orientation)
    try:
        expected = torch.as_tensor(transform(pil_loader(path))).as_subclass(torch.Tensor)
    except (ValueError, RuntimeError):
        assume(False)
    torch.testing.assert_close(read_image(transform, path, expected), expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.Resize(20, Image.LANCZOS), v1.CenterCrop(17), v1.ToTensor()]),
        v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.5), v1.Resize(20), v1.CenterCrop(17)]),
        v1.Compose([v1.Pad(3, (10, 200, 30)), v1.Resize([20]), v1.ToTensor()]),
        v2.Compose([v2.RGB(), v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([99], [50])]),
        torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms(),
    ],
)
def test_other_ways_to_write_a_pipeline(tmp_path, transform):
    expected = transform(pil_loader(path := save(tmp_path, (37, 50)))).as_subclass(torch.Tensor)
    torch.testing.assert_close(read_image(transform, path, expected), expected, atol=1e-5, rtol=0)


def test_a_pipeline_for_decode_images_tensors(tmp_path):
    transform = torch.nn.Sequential(v1.Resize(11), v1.ConvertImageDtype(torch.float32))
    expected = transform(v1.PILToTensor()(pil_loader(path := save(tmp_path, (37, 50)))))
    assert torch.equal(read_image(transform, path, expected), expected)


@pytest.mark.parametrize("size", [(301, 420), (90, 41)])
@pytest.mark.parametrize(
    "config",
    [
        dict(timm.get_pretrained_cfg("inception_resnet_v2").to_dict()),
        {"input_size": (3, 32, 48), "crop_pct": 0.9, "interpolation": "bicubic"},
        {"input_size": (3, 32, 32), "crop_pct": 0.8, "crop_mode": "squash"},
        {"input_size": (3, 33, 33), "crop_pct": 1.0, "crop_mode": "border"},
    ],
)
def test_timms_settings_and_transform(tmp_path, config, size):
    keys = {"input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std"}
    theirs = timm.data.create_transform(**{key: config[key] for key in keys & config.keys()})
    expected = theirs(pil_loader(path := save(tmp_path, size)))
    for transform in (config, theirs):
        torch.testing.assert_close(read_image(transform, path, expected), expected)


@pytest.mark.parametrize("backend", ["", "Pil"])
@pytest.mark.parametrize("family", ["ViT", "DeiT", "ConvNext", "Bit", "CLIP", "MobileNetV2"])
def test_a_hugging_face_processor(tmp_path, family, backend):
    options = {"size": {"shortest_edge": 64}} if family == "ConvNext" else {}
    processor = getattr(transformers, f"{family}ImageProcessor{backend}")(**options)
    path = save(tmp_path, (301, 422))
    expected = processor(pil_loader(path), return_tensors="pt")["pixel_values"][0]
    for transform in [processor] + [json.loads(processor.to_json_string())] * (backend == "Pil"):
        found = read_image(transform, path, expected)
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("family", "stored"),
    [
        ("ConvNext", {"feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.875}),
        ("ViT", {}),
    ],
)
def test_the_hubs_older_settings_with_a_bare_size(tmp_path, family, stored):
    stored = stored | {"size": 32, "resample": 3, "image_mean": MEAN, "image_std": STD}
    processor = getattr(transformers, f"{family}ImageProcessorPil").from_dict(dict(stored))
    expected = processor(pil_loader(path := save(tmp_path, (61, 90))), return_tensors="pt")
    expected = expected["pixel_values"][0]
    torch.testing.assert_close(read_image(stored, path, expected), expected, atol=1e-5, rtol=0)


class Resize(v1.Resize):
    def forward(self, image):
        return super().forward(image).rotate(90)


def invert(image):
    return 1 - image


@pytest.mark.parametrize(
    ("transform", "name"),
    [
        (v1.Compose([v1.RandomHorizontalFlip(), v1.ToTensor()]), "RandomHorizontalFlip"),
        (v2.Compose([v2.ToImage(), v2.Lambda(invert)]), "Lambda"),
        (v1.Compose([v1.ToTensor(), invert]), "invert"),
        (Resize(8), "Resize"),
        (v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.5), v1.Pad(2)]), "Pad"),
        (transformers.MobileViTImageProcessor(), "do_flip_channel_order"),
        (transformers.LevitImageProcessor(), "LevitImageProcessor"),
        ({"image_processor_type": "LevitImageProcessor", "size": 224}, "LevitImageProcessor"),
    ],
)
def test_a_step_that_cannot_be_stored_is_refused_by_name(transform, name):
    with pytest.raises(RelgraphError, match=f"{name}.* cannot be stored"):
        Guard.fit(torch.nn.Flatten(), torch.zeros(1, 1, 8, 8), [0], transform=transform)


def test_a_sliver_that_would_fill_the_memory_is_refused(tmp_path):
    Image.new("L", (60_000, 1)).save(tmp_path / "sliver.png")
    recipe = FileSettings(transform=[{"kind": "resize", "size": 256}]).recipe((1, 256, 256))
    with pytest.raises(RelgraphError, match=r"sliver\.png would be resized to 256×15360000"):
        recipe.read(tmp_path / "sliver.png")
