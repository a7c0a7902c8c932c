from typing import get_args

import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_images

from relgraph.attacks.harmless import Changed, ChangeKind, HarmlessChange
from relgraph.storage.tables import MemoryTable


def changed(images, change, seed=0):
    table = MemoryTable({"image": images, "source_id": np.arange(len(images))})
    return Changed(table, change, seed)


def photos(channels=3):
    whole = load_sample_images().images[0].transpose(2, 0, 1)[np.arange(channels) % 3]
    return np.stack([whole[:, at : at + 40, 200:232] for at in (150, 200, 250)]) / np.float32(255)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("kind", get_args(ChangeKind))
def test_each_kind_grows_with_its_severity_repeats_and_stays_on_the_grid(kind, channels):
    images, sizes, state = photos(channels), [], torch.get_rng_state()
    for severity in (1, 3, 5):
        table = changed(images, HarmlessChange(kind=kind, severity=severity))
        found = table.read("image")
        np.testing.assert_array_equal(table.read("image", np.array([2]))[0], found[2])
        np.testing.assert_array_equal((found * 255).round() / np.float32(255), found.clip(0, 1))
        sizes.append(np.abs(found - images).mean())
    assert 0 < sizes[0] < sizes[1] < sizes[2] < 0.25 and torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(images, photos(channels))


def test_noise_has_its_spread_and_differs_by_image_and_seed():
    images, noise = np.full((2, 3, 40, 40), 0.5, np.float32), HarmlessChange(kind="noise")
    found, other = (changed(images, noise, seed).read("image") for seed in (0, 1))
    assert found.std() == pytest.approx(0.03, rel=0.03) and found.mean() == pytest.approx(0.5, 0.01)
    assert (found[0] != found[1]).mean() > 0.9 and (found != other).mean() > 0.9


def test_blur_is_scipys_and_an_occlusion_has_its_area():
    images = photos()[..., :32, :]
    found = changed(images, HarmlessChange(kind="blur", severity=3)).read("image")
    expected = gaussian_filter(images, (0, 0, 0.8, 0.8), mode="mirror")
    np.testing.assert_allclose(found, expected, atol=0.6 / 255)
    found = changed(images * 0, HarmlessChange(kind="occlusion", severity=5)).read("image")
    np.testing.assert_allclose((found > 0).mean((1, 2, 3)), 0.1, atol=0.015)


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_is_opencvs_at_quality_75(channels):
    pixels = torch.randint(256, (2, channels, 24, 17), dtype=torch.uint8)
    found = changed((pixels / 255).numpy(), HarmlessChange(kind="jpeg")).read("image")
    for image, result in zip(pixels.numpy(), found, strict=True):
        encoded = cv2.imencode(
            ".jpg", image[::-1].transpose(1, 2, 0), [cv2.IMWRITE_JPEG_QUALITY, 75]
        )[1]
        expected = np.atleast_3d(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)).transpose(2, 0, 1)
        np.testing.assert_allclose(result * 255, expected[::-1], atol=1.01)
