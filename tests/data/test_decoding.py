"""Ordinary files decode right, or are refused by name. Other libraries write them."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from relgraph.data.decoding.recipe import FileSettings
from relgraph.errors import InputError

COLOUR = np.random.default_rng(0).integers(0, 256, (32, 48, 3), dtype=np.uint8)
GRAY, DEEP = COLOUR[..., 0], COLOUR.astype(np.uint16) * 16 + 5
FULL = COLOUR.astype(np.uint16) * 257


def read(path, channels=3, **settings):
    found = FileSettings(**settings).recipe((channels, 32, 48)).read(path)
    assert found.dtype == np.float32
    return found.transpose(1, 2, 0).squeeze()


def netpbm(path, pixels, maximum):
    magic = "P6" if pixels.ndim == 3 else "P5"
    header = f"{magic}\n# 7 comment\n48 32\n{maximum}\n".encode()
    path.write_bytes(header + pixels.astype(">u2" if maximum > 255 else "u1").tobytes())


def opencv(path, pixels):
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if path.suffix == ".jp2" else []
    assert cv2.imwrite(path, pixels[..., ::-1] if pixels.ndim == 3 else pixels, options)


def planar(path, pixels, **options):
    tifffile.imwrite(
        path, pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options
    )


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("full.png", lambda path: opencv(path, FULL), COLOUR / 255),
        ("gray.png", lambda path: opencv(path, FULL[..., 0]), GRAY / 255),
        ("bytes-in-16-bits.png", lambda path: opencv(path, GRAY.astype("u2")), GRAY / 255),
        ("full.jp2", lambda path: opencv(path, FULL), COLOUR / 255),
        ("planar.tif", lambda path: planar(path, FULL), COLOUR / 255),
        ("zipped.tif", lambda path: planar(path, FULL, compression="zlib"), COLOUR / 255),
        ("planar8.tif", lambda path: planar(path, COLOUR), COLOUR / 255),
        ("12.ppm", lambda path: netpbm(path, DEEP, 4095), DEEP / 4095),
        ("dark.pgm", lambda path: netpbm(path, GRAY, 1023), GRAY / 1023),
        ("4.pgm", lambda path: netpbm(path, GRAY >> 4, 15), (GRAY >> 4) / 15),
        ("float.tif", lambda path: tifffile.imwrite(path, GRAY / np.float32(255)), GRAY / 255),
        (
            "doubles.tif",
            lambda path: tifffile.imwrite(path, COLOUR / 255, photometric="rgb"),
            COLOUR / 255,
        ),
        ("big-endian.tif", lambda path: tifffile.imwrite(path, FULL, byteorder=">"), COLOUR / 255),
        (
            "inverted.tif",
            lambda path: tifffile.imwrite(path, ~FULL[..., 0], photometric="miniswhite"),
            GRAY / 255,
        ),
    ],
)
def test_a_file_is_scaled_by_what_it_declares(tmp_path, name, write, expected):
    write(path := tmp_path / name)
    channels = 3 if expected.ndim == 3 else 1
    np.testing.assert_allclose(read(path, channels), expected, atol=1e-6)
    np.testing.assert_allclose(read(path.rename(tmp_path / "x"), channels), expected, atol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm", "jp2"])
def test_twelve_bits_in_sixteen_are_never_nearly_black(tmp_path, suffix):
    opencv(path := tmp_path / f"deep.{suffix}", DEEP)
    np.testing.assert_allclose(read(path, white=4095), DEEP / 4095, atol=1e-6)
    with pytest.raises(InputError, match=f"deep.{suffix} .* nearly black. Set `white` .* 4095"):
        read(path)


def test_a_guard_for_twelve_bits_takes_other_depths(tmp_path):
    netpbm(tmp_path / "12.ppm", DEEP, 4095), opencv(tmp_path / "16.png", FULL)
    (
        opencv(tmp_path / "8.png", COLOUR),
        tifffile.imwrite(tmp_path / "float.tif", DEEP / 4095, photometric="rgb"),
    )
    for name, expected in {
        "12.ppm": DEEP / 4095,
        "8.png": COLOUR / 255,
        "float.tif": DEEP / 4095,
    }.items():
        np.testing.assert_allclose(read(tmp_path / name, white=4095), expected, atol=1e-6)
    with pytest.raises(InputError, match="outside 0 to the white level 4095"):
        read(tmp_path / "16.png", white=4095)


@pytest.mark.parametrize("pixels", [GRAY / 1.0, GRAY * np.nan, GRAY.astype(np.int16) - 9])
def test_values_on_no_known_scale_are_refused(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "odd.tif", pixels)
    with pytest.raises(InputError, match=r"odd\.tif has values from .* Set `white`"):
        read(tmp_path / "odd.tif", 1)


@pytest.mark.parametrize("pixels", [GRAY, COLOUR, FULL[..., 0], FULL])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(3, lambda a: a[::-1, ::-1]), (5, lambda a: a.swapaxes(0, 1)), (6, np.rot90)],
)
def test_a_tiff_is_always_upright(tmp_path, pixels, orientation, stored):
    tags = [(274, "H", 1, orientation, True)]
    tifffile.imwrite(path := tmp_path / "turned.tif", stored(pixels), extratags=tags)
    expected = pixels / np.iinfo(pixels.dtype).max
    for upright in (None, True, False):
        found = read(path, 3 if pixels.ndim == 3 else 1, upright=upright)
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "pixels"), [("png", GRAY), ("webp", GRAY), ("png", FULL[..., 0])]
)
def test_an_exif_orientation_is_applied_ignored_or_refused(tmp_path, suffix, pixels):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = 3
    Image.fromarray(pixels).save(path, exif=exif, lossless=True)
    np.testing.assert_allclose(read(path, 1, upright=True), GRAY[::-1, ::-1] / 255, atol=1e-6)
    np.testing.assert_allclose(read(path, 1, transform=[]), GRAY / 255, atol=1e-6)
    with pytest.raises(InputError, match=r"EXIF orientation 3.*`transform`.*`upright`"):
        read(path, 1)


def ink(folder, kind):
    black, path = np.zeros_like(COLOUR), folder / "ink.png"
    if kind == "deep":
        opencv_order = np.dstack([black.astype(np.uint16), FULL[..., 0]])
        cv2.imwrite(path, opencv_order)
    elif kind == "palette":
        image = Image.fromarray(GRAY).convert("P")
        image.putpalette([0] * 768), image.save(path, transparency=bytes(range(256)))
    else:
        Image.fromarray(np.dstack([black, GRAY])).convert(kind).save(path)
    return path


@pytest.mark.parametrize("kind", ["RGBA", "LA", "palette", "deep"])
def test_black_ink_on_a_transparent_ground(tmp_path, kind):
    path, clear = ink(tmp_path, kind), 1 - GRAY / 255
    np.testing.assert_allclose(read(path, 1), clear, atol=1e-6)
    np.testing.assert_allclose(
        read(path, background="red"), clear[..., None] * [1, 0, 0], atol=1e-6
    )
    assert not read(path, transform=[]).any()  # as the user's `convert("RGB")` leaves it
    np.testing.assert_allclose(read(path, 1, transform=[], background=1.0), clear, atol=1e-6)
    with pytest.raises(InputError, match="blank on the `background`"):
        read(path, background=0)


def test_a_tiffs_colours_may_be_multiplied_by_their_opacity(tmp_path):
    half = np.dstack([FULL // 2, np.full(GRAY.shape, 2**15, np.uint16)])
    tifffile.imwrite(tmp_path / "a.tif", half, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(read(tmp_path / "a.tif"), (COLOUR / 255 + 1) / 2, atol=1e-4)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm", "jp2"])
@pytest.mark.parametrize("pixels", [COLOUR, FULL])
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix, pixels):
    opencv(path := tmp_path / f"cut.{suffix}", pixels)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=f"cannot read the image .*cut.{suffix}"):
        read(path)


def test_a_huge_deep_image_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 65535\n")
    with pytest.raises(InputError, match=r"huge\.pgm"):
        read(tmp_path / "huge.pgm")


def test_only_raster_formats_are_decoded_whatever_the_name(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "drawing.png", "EPS")
    with pytest.raises(InputError, match="cannot identify"):
        read(tmp_path / "drawing.png")
