import unicodedata

import cv2
import numpy as np
import pytest
from PIL import Image

from relgraph.data.decoding import Decoding, file_traits
from relgraph.data.store import file_names
from relgraph.errors import InputError
from tests.stages import make_dataset

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
DEEP = COLOUR.astype(np.uint16) * 16 + 5


def fill(root, classes=("cat", "dog"), count=15, pixels=COLOUR):
    for name in classes:
        (root / name).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(pixels).save(root / name / f"patient{index // 2}_{index}.png")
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
        image.convert(mode).save(root / "train" / "more" / f"猫 {mode}.{suffix}")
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


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_exif_rotation(tmp_path, suffix):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif, lossless=True)
    assert file_traits(path).size == (12, 16)
    np.testing.assert_array_equal(Decoding((3, 12, 16)).read(path), COLOUR.transpose(2, 0, 1))


@pytest.mark.parametrize(("white", "expected"), [(None, 4095), (5000, 5000)])
def test_sixteen_bit_grayscale_keeps_its_depth(tmp_path, white, expected):
    root = fill(tmp_path / "images", pixels=DEEP[..., 0])
    Image.new("L", (16, 12), 255).save(root / "cat" / "white.png")
    dataset = make_dataset(tmp_path, root, white=white)
    images = dict(zip(file_names(dataset), dataset.read("image"), strict=True))
    np.testing.assert_allclose(
        images["dog/patient0_0.png"], DEEP[None, ..., 0] / expected, atol=1e-7
    )
    assert (images["cat/white.png"] == 1).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_colour_keeps_its_depth(tmp_path, suffix):
    cv2.imwrite(path := tmp_path / f"deep.{suffix}", DEEP[..., ::-1])
    assert file_traits(path).deep
    found = Decoding((3, 12, 16), 4095, dtype="uint16").read(path)
    np.testing.assert_array_equal(found, DEEP.transpose(2, 0, 1))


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


def test_unusable_folders_are_explained(tmp_path):
    with pytest.raises(InputError, match="at least two classes"):
        make_dataset(tmp_path, fill(tmp_path / "one") / "cat")
    fill(tmp_path / "kaggle" / "train"), fill(tmp_path / "kaggle", ["test"])
    with pytest.raises(InputError, match="no labels"):
        make_dataset(tmp_path, tmp_path / "kaggle")
    (tmp_path / "one" / "cat" / "loop").symlink_to(".")
    with pytest.raises(InputError, match="link looping"):
        make_dataset(tmp_path, tmp_path / "one")


def test_only_raster_formats_are_decoded_whatever_the_name(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "drawing.png", "EPS")
    with pytest.raises(InputError, match="cannot identify"):
        file_traits(tmp_path / "drawing.png")
