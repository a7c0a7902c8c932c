"""A scan judges the picture that the model will see."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader

from relgraph import Guard, RelgraphError
from relgraph.commands.scanning import scan_paths
from tests.stages import digit_guard, digit_model, quick_guard

GEOMETRY = [v1.Grayscale(), v1.Resize(10), v1.CenterCrop(8), v1.ToTensor()]
SERVED = v1.Compose([*GEOMETRY, v1.Normalize(0.3, 0.4)])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Digits as larger files, with a margin and an EXIF tag."""
    root, (_, images, labels) = tmp_path_factory.mktemp("photos"), digit_model()
    exif = Image.Exif()
    exif[0x0112] = 6
    for index in range(260):
        (folder := root / str(int(labels[index]))).mkdir(exist_ok=True)
        padded = np.pad((images[index, 0] * 255).round().byte().numpy(), ((1, 1), (3, 3)))
        Image.fromarray(padded).resize((42, 30)).save(folder / f"{index}.png", exif=exif)
    return root


def normalised_model():
    """The model of digits, for inputs as SERVED makes them."""
    model = copy.deepcopy(digit_model()[0])
    undo = torch.nn.Conv2d(1, 1, 1)
    undo.weight.data.fill_(0.4), undo.bias.data.fill_(0.3)
    return torch.nn.Sequential(undo, model).eval()


def made(photos, transform):
    dataset = ImageFolder(photos, transform)
    return torch.stack([image for image, _ in dataset]), torch.tensor(dataset.targets)


@pytest.mark.parametrize("given", ["normalised", "unit", "loader"])
def test_files_get_the_served_models_prediction(photos, tmp_path, given):
    model, (tensors, labels) = normalised_model(), made(photos, SERVED)
    own = made(photos, v1.Compose(GEOMETRY))[0] if given == "unit" else tensors
    if given == "loader":
        guard = quick_guard(model, DataLoader(Subset(ImageFolder(photos, SERVED), range(260)), 50))
    else:
        guard = quick_guard(model, own, labels, transform=SERVED)
    guard.save(tmp_path / "guard")
    guard, files = Guard.load(tmp_path / "guard", model), ImageFolder(photos).samples
    torch.testing.assert_close(torch.stack([guard.read_image(file) for file, _ in files]), own)
    verdicts = guard.scan(own)
    assert verdicts.prediction.tolist() == model(tensors).argmax(1).tolist()
    assert verdicts.flagged.mean() < 0.15
    np.save(tmp_path / "made.npy", own.numpy())
    for path in (photos, tmp_path / "made.npy"):
        scores = [row["score"] for row, _ in scan_paths(guard, [path], [])]
        np.testing.assert_allclose(scores, verdicts.score, atol=2e-3)
    assert "The model says" in str(guard.explain(own[0]))


def test_a_bicubic_resize_of_floats_may_leave_the_unit_range(photos):
    transform = v1.Compose([v1.Grayscale(), v1.ToTensor(), v1.Resize(10, 3), v1.CenterCrop(8)])
    (tensors, labels), model = made(photos, transform), digit_model()[0]
    guard = quick_guard(model, tensors, labels, transform=transform)
    assert tensors.min() < -0.01 and guard.summary.threats.auroc.min() > 0.7
    assert torch.equal(guard.read_image(ImageFolder(photos).samples[0][0]), tensors[0])
    assert guard.scan(tensors).prediction.tolist() == model(tensors).argmax(1).tolist()


def test_a_guard_without_a_recipe_refuses_to_resample(tmp_path):
    Image.new("L", (9, 12), 200).save(path := tmp_path / "large.png")
    with pytest.raises(RelgraphError, match=r"large\.png has the shape 1×12×9.*`transform`"):
        digit_guard().read_image(path)
    assert (quick_guard(crop=True).read_image(path) == 200 / 255).all()
    steps = [{"kind": "center-crop", "size": 8}]
    assert (quick_guard(transform=steps).read_image(path) == 200 / 255).all()
    with pytest.raises(RelgraphError, match="1×10×8 after the transform"):
        quick_guard(transform=v1.Resize(8)).read_image(path)


def test_a_loaders_own_step_that_cannot_be_stored_refuses_files_and_not_tensors(photos):
    transform = v1.Compose([*GEOMETRY, v1.Lambda(torch.sqrt)])
    guard = quick_guard(images=DataLoader(ImageFolder(photos, transform), 64))
    file = next(photos.glob("0/*"))
    assert len(guard.scan(transform(pil_loader(file)))) == 1
    with pytest.raises(RelgraphError, match=r"Lambda.* cannot be stored"):
        guard.read_image(file)


class OtherLibrary:
    def to_dict(self):
        return {"transform": []}


@pytest.mark.parametrize(
    ("transform", "cause"), [(OtherLibrary(), "OtherLibrary"), (v1.CenterCrop(6), "the shape")]
)
def test_a_loader_still_serves_whose_transform_is_of_no_use(photos, transform, cause):
    dataset = TensorDataset(*(column[:250] for column in digit_model()[1:]))
    dataset.transform = transform
    with pytest.raises(RelgraphError, match=f"cannot be judged, since .*{cause}"):
        quick_guard(images=DataLoader(dataset, 64)).read_image(next(photos.glob("0/*")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": v1.CenterCrop(6)}, r"shape \(1, 6, 6\), and those given have \(1, 8, 8\)"),
        ({"transform": SERVED, "std": 0.5}, "keep one"),
        ({"transform": SERVED, "crop": True}, "either"),
        ({"transform": [{"kind": "resize"}]}, "size: this key is required"),
        ({"transform": {"size": 8, "do_normalize": True}}, "image_mean"),
        ({"background": "whit"}, "background"),
    ],
)
def test_settings_that_do_not_go_together(options, message):
    with pytest.raises(RelgraphError, match=message):
        quick_guard(**options)
