import shutil
from pathlib import Path

import numpy as np
import pytest

from relgraph.errors import InputError
from tests.stages import make_dataset

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 3, 6, 7), dtype=np.uint8)
LABELS = np.arange(60) % 3
NHWC = PIXELS.transpose(0, 2, 3, 1)
MNIST = Path(__file__).parents[3] / "shared" / "data" / "MNIST"


def load(folder, arrays, save=np.savez, **settings):
    save(folder / "data.npz", **arrays)
    dataset = make_dataset(folder, folder / "data.npz", **settings)
    return dataset.select(np.argsort(dataset.read("source_id")))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("arrays", "settings"),
    [
        ({"x": PIXELS, "y": LABELS}, {}),
        ({"X": NHWC, "Y": LABELS[:, None]}, {}),
        ({"x": np.asfortranarray(NHWC), "y": np.eye(3)[LABELS]}, {}),
        ({"x": PIXELS / 255, "y": LABELS.astype(float)}, {}),
        ({"x": PIXELS.astype(">i8"), "y": np.array(["ant", "bee", "çat"])[LABELS]}, {}),
        ({"x": PIXELS.astype(np.float32), "y": LABELS.astype(np.uint8)}, {"white": 255}),
        ({"x": PIXELS.astype(np.uint16) * 257, "y": LABELS}, {}),
    ],
)
def test_every_way_of_saving_gives_the_same_images(tmp_path, arrays, settings, save):
    dataset = load(tmp_path, arrays, save, **settings)
    np.testing.assert_allclose(dataset.read("image"), PIXELS / 255, atol=1e-7)
    np.testing.assert_array_equal(dataset.read("label"), LABELS)


def test_twelve_bits_are_not_nearly_black(tmp_path):
    deep = PIXELS[:, 0].astype(np.uint16) * 16
    images = load(tmp_path, {"x": deep, "y": LABELS}).read("image")
    np.testing.assert_allclose(images[:, 0], deep / 4095, atol=1e-7)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS, "labels": LABELS}, "it holds images, labels"),
        ({"x": PIXELS, "y": LABELS[1:]}, "one row per image"),
        ({"x": PIXELS / 1.0, "y": LABELS}, "set `white`"),
        ({"x": PIXELS / 255 - 0.5, "y": LABELS}, "before normalisation"),
        ({"x": PIXELS * np.nan, "y": LABELS}, "NaN"),
        ({"x": PIXELS[..., :3], "y": LABELS}, "Set `layout`"),
        ({"x": PIXELS.reshape(60, -1), "y": LABELS}, "Reshape"),
        ({"x": PIXELS, "y": LABELS - 1}, "whole numbers"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "pickled"),
        ({"x": PIXELS, "y": LABELS * 0}, "two classes"),
        ({"x": PIXELS[:2], "y": LABELS[:2]}, "give more"),
    ],
)
def test_unusable_arrays_are_explained(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, arrays)


def test_a_file_that_is_no_npz_is_named(tmp_path):
    (tmp_path / "data.npz").write_text("text")
    with pytest.raises(InputError, match=r"data\.npz is not a readable"):
        make_dataset(tmp_path, tmp_path / "data.npz")


def test_what_is_held_out(tmp_path):
    split = {
        "x_train": PIXELS[:20],
        "y_train": LABELS[:20],
        "x_test": PIXELS[20:],
        "y_test": LABELS[20:],
    }
    np.savez(tmp_path / "split.npz", **split)
    dataset = make_dataset(tmp_path, tmp_path / "split.npz", trains=False)
    assert (len(dataset.train), len(dataset.reference), len(dataset.held_out)) == (20, 20, 40)
    held_out = dataset.held_out
    np.testing.assert_array_equal(held_out.read("pixels"), PIXELS[20:][held_out.read("source_id")])

    np.savez(tmp_path / "whole.npz", x=PIXELS, y=LABELS)
    dataset = make_dataset(tmp_path, tmp_path / "whole.npz", trains=False)
    assert len(dataset.train) == 0 and len(dataset.reference) + len(dataset.held_out) == 60
    assert not set(dataset.reference.read("source_id")) & set(dataset.held_out.read("source_id"))


def test_copies_do_not_change_what_is_held_out(tmp_path):
    once = load(tmp_path, {"x": PIXELS, "y": LABELS}).read("part")
    repeated = load(tmp_path, {"x": np.tile(PIXELS, (5, 1, 1, 1)), "y": np.tile(LABELS, 5)})
    np.testing.assert_array_equal(repeated.read("part"), once)


def test_the_embedded_digits(tmp_path):
    dataset = make_dataset(tmp_path, name="mnist-5k")
    assert np.bincount(dataset.read("part")).tolist() == [3000, 0, 1100, 300, 600]
    assert np.bincount(dataset.held_out.read("label")).tolist() == [200] * 10
    assert dataset.shape == (1, 28, 28)


@pytest.mark.skipif(not MNIST.exists(), reason="needs a copy of MNIST")
def test_mnist_comes_through_torchvision_from_the_download_folder(tmp_path):
    shutil.copytree(MNIST, tmp_path / "MNIST", copy_function=shutil.copyfile)
    dataset = make_dataset(tmp_path, name="mnist", downloads=tmp_path, max_train=500)
    assert (len(dataset.train), len(dataset.held_out)) == (500, 10_000)


@pytest.mark.parametrize(
    ("name", "kind"), [("cifar10", "CIFAR10"), ("svhn", "SVHN"), ("fashion-mnist", "FashionMNIST")]
)
def test_torchvisions_layouts(tmp_path, monkeypatch, name, kind):
    class Downloaded:
        def __init__(self, root, split=None, train=False, download=False):
            data = {"cifar10": NHWC, "svhn": PIXELS, "fashion-mnist": PIXELS[:, 0]}[name]
            self.data = 255 - data if train or split == "train" else data
            setattr(self, "labels" if name == "svhn" else "targets", LABELS.tolist())
            self.classes = list("abc")

    monkeypatch.setattr(f"torchvision.datasets.{kind}", Downloaded)
    held_out = make_dataset(tmp_path, name=name).held_out
    ids = held_out.read("source_id")
    np.testing.assert_array_equal(held_out.read("pixels")[:, 0], PIXELS[ids, 0])
    np.testing.assert_array_equal(held_out.read("label"), LABELS[ids])
