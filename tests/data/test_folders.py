import shutil
import unicodedata

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets.folder import pil_loader

from relgraph.config import parse_config
from relgraph.data.store import Dataset, file_names
from relgraph.errors import InputError
from relgraph.pipeline.planning.plan import Plan
from relgraph.pipeline.stages.dataset import prepare_dataset
from relgraph.pipeline.stages.task import Task
from tests.stages import make_dataset

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
DEEP = COLOUR.astype(np.uint16) * 16 + 5


def shuffled(pixels, path):
    rng = np.random.default_rng(list("/".join(path.parts[-3:]).encode()))
    return rng.permutation(pixels.ravel()).reshape(pixels.shape)


def fill(root, classes=("cat", "dog"), count=15, pixels=COLOUR):
    """No two images are alike, in any folder."""
    for name in classes:
        (root / name).mkdir(parents=True)
        for index in range(count):
            path = root / name / f"patient{index // 2}_{index}.png"
            Image.fromarray(shuffled(pixels, path)).save(path)
    return root


def test_a_real_folder_just_works(tmp_path):
    root = fill(tmp_path / "images", ("train", unicodedata.normalize("NFD", "vélo")))
    image = Image.fromarray(COLOUR)
    image.resize((40, 30)).save(root / "train" / "BIG.JPG")
    (root / "train" / "more").mkdir()
    for mode, suffix in [
        ("L", "bmp"),
        ("RGBA", "png"),
        ("P", "gif"),
        ("CMYK", "tif"),
        ("1", "png"),
        ("LA", "PNG"),
    ]:
        path = root / "train" / "more" / f"猫 {mode}.{suffix}"
        Image.fromarray(shuffled(COLOUR, path)).convert(mode).save(path)
    for stray in (".DS_Store", "train/._patient0_0.png", "train/Thumbs.db", "README.txt"):
        (root / stray).write_text("not an image")
    fill(root, ("__MACOSX", ".ipynb_checkpoints"), 1)
    dataset = make_dataset(tmp_path, root)
    assert dataset.classes == ["train", "vélo"] and dataset.shape == (3, 12, 12)
    assert len(dataset) == 37 and "train/more/猫 CMYK.tif" in file_names(dataset)


@pytest.mark.parametrize("held_out", ["Test", "val"])
def test_split_folders(tmp_path, held_out):
    fill(tmp_path / "images" / "train", count=3), fill(tmp_path / "images" / held_out)
    dataset = make_dataset(tmp_path, tmp_path / "images")
    assert len(dataset.train) == 6 and dataset.shape == (3, 12, 16)
    assert all(name.startswith(held_out) for name in file_names(dataset.held_out))


@pytest.mark.parametrize(("white", "expected"), [(None, 4095), (5000, 5000)])
def test_sixteen_bit_grayscale_keeps_its_depth(tmp_path, white, expected):
    root = fill(tmp_path / "images", pixels=DEEP[..., 0])
    Image.new("L", (16, 12), 255).save(root / "cat" / "white.png")
    dataset = make_dataset(tmp_path, root, white=white)
    images = dict(zip(file_names(dataset), dataset.read("image"), strict=True))
    saved = shuffled(DEEP[None, ..., 0], root / "dog/patient0_0.png")
    np.testing.assert_allclose(images["dog/patient0_0.png"], saved / expected, atol=1e-7)
    assert (images["cat/white.png"] == 1).all()


def test_a_value_above_white_is_refused(tmp_path):
    with pytest.raises(InputError, match="white level 1023"):
        make_dataset(tmp_path, fill(tmp_path / "images", pixels=DEEP[..., 0]), white=1023)


@pytest.mark.parametrize("length", [0, 20, 200])
def test_a_broken_image_is_named(tmp_path, length):
    broken = fill(tmp_path / "images") / "dog" / "patient1_3.png"
    broken.write_bytes(broken.read_bytes()[:length])
    with pytest.raises(InputError, match=r"dog/patient1_3\.png"):
        make_dataset(tmp_path, tmp_path / "images")


def test_groups_stay_in_one_part(tmp_path):
    dataset = make_dataset(tmp_path, fill(tmp_path / "images", count=60), group=r"(patient\d+)_")
    groups = [name.split("/")[1].split("_")[0] for name in file_names(dataset)]
    assert len(set(zip(groups, dataset.read("part"), strict=True))) == len(set(groups))


def test_an_image_counts_under_any_name(tmp_path):
    root = fill(tmp_path / "images")
    (root / "cat/patient0_0.png").rename(root / "cat/IM0001")
    assert "cat/IM0001" in file_names(make_dataset(tmp_path, root))


def test_identical_images_count_once_even_across_the_split(tmp_path):
    train, test = fill(tmp_path / "images/train"), fill(tmp_path / "images/test", count=30)
    for file in sorted(train.glob("*/*.png")):
        shutil.copy(file, test / file.parent.name / f"copy-{file.name}")
    for file in sorted(test.glob("*/patient*.png")):
        Image.open(file).save(file.with_suffix(".bmp"))
    for max_train in (None, 4):
        dataset = make_dataset(tmp_path, tmp_path / "images", trains=False, max_train=max_train)
        assert (len(dataset.train), len(dataset.held_out)) == (max_train or 30, 60)
        assert len(np.unique(dataset.read("pixels"), axis=0)) == len(dataset)
        assert not [name for name in file_names(dataset) if "copy" in name]


def stored_and_source(dataset, root):
    images = torch.from_numpy(dataset.read("image"))
    return images, [pil_loader(root / name) for name in file_names(dataset)]


@pytest.mark.parametrize("on_tensors", [False, True])
def test_a_config_says_what_a_transform_does(tmp_path, on_tensors):
    steps = ["to-tensor"] * on_tensors + [
        {"kind": "resize", "size": 9},
        {"kind": "center-crop", "size": [8, 7]},
    ]
    theirs = [v1.Resize(9), v1.CenterCrop((8, 7))]
    theirs.insert(0 if on_tensors else 2, v1.ToTensor())
    root = fill(tmp_path / "images")
    images, files = stored_and_source(make_dataset(tmp_path, root, transform=steps), root)
    torch.testing.assert_close(images, torch.stack([v1.Compose(theirs)(file) for file in files]))


@pytest.mark.parametrize(
    ("model", "side"),
    [
        ({"timm": "inception_resnet_v2"}, 299),
        ({"timm": "resnet10t", "resize": 10, "head": []}, 10),
        ({"timm": "resnet10t", "head": []}, None),
    ],
)
def test_a_timm_model_brings_its_recipe(tmp_path, monkeypatch, model, side):
    monkeypatch.chdir(tmp_path)
    root = fill(tmp_path / "images", pixels=COLOUR if "head" in model else COLOUR[..., 0])
    experiment = {"name": "x", "dataset": {"path": "images"}, "model": model}
    planned = next(iter(Plan(parse_config({"experiments": [experiment]})).jobs.artifacts.values()))
    outputs, locations = {"dataset": tmp_path / "d.zip"}, {"path": "images", "downloads": ""}
    prepare_dataset(Task(planned.parameters, 0, "", {}, outputs, locations=locations))
    images, files = stored_and_source(Dataset(tmp_path / "d.zip"), root)
    config = timm.data.resolve_model_data_config(timm.create_model(model["timm"]))
    config |= {"input_size": (3, side, side), "mean": (0,) * 3, "std": (1,) * 3}
    theirs = timm.data.create_transform(**config) if side else v1.ToTensor()
    assert torch.equal(images, torch.stack([theirs(file) for file in files]))


def test_unusable_folders_are_explained(tmp_path):
    with pytest.raises(InputError, match="at least two classes"):
        make_dataset(tmp_path, fill(tmp_path / "one") / "cat")
    fill(tmp_path / "kaggle" / "train"), fill(tmp_path / "kaggle", ["test"])
    with pytest.raises(InputError, match="no labels"):
        make_dataset(tmp_path, tmp_path / "kaggle")
    (tmp_path / "one" / "cat" / "loop").symlink_to(".")
    with pytest.raises(InputError, match="link looping"):
        make_dataset(tmp_path, tmp_path / "one")
