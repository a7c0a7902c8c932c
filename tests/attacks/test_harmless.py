import cv2
import numpy as np
import pytest
import torch

from relgraph.attacks.harmless import Changed, HarmlessChange
from relgraph.storage.tables import MemoryTable


def changed(images, change, seed=0):
    table = MemoryTable({"image": images, "source_id": np.arange(len(images))})
    return Changed(table, change, seed)


def test_noise_moves_every_pixel_by_eps_in_a_direction_that_the_seed_and_the_source_fix():
    images, noise = np.full((6, 3, 20, 20), 0.5, np.float32), HarmlessChange("noise", 0.1)
    images[..., 0] = 0.95
    found = changed(images, noise).read("image")
    np.testing.assert_allclose(np.unique(found[..., 1:]), [0.4, 0.6])
    np.testing.assert_allclose(np.unique(found[..., 0]), [0.85, 1])
    assert np.mean(found > images) == pytest.approx(0.5, abs=0.02) and images.min() == 0.5
    np.testing.assert_array_equal(changed(images, noise).read("image", np.array([4]))[0], found[4])
    assert (found[0] != found[1]).any() and (changed(images, noise, 1).read("image") != found).any()


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_is_opencvs_at_quality_75(channels):
    pixels = torch.randint(256, (2, channels, 24, 17), dtype=torch.uint8)
    found = changed((pixels / 255).numpy(), HarmlessChange("jpeg")).read("image")
    for image, result in zip(pixels.numpy(), found, strict=True):
        encoded = cv2.imencode(
            ".jpg", image[::-1].transpose(1, 2, 0), [cv2.IMWRITE_JPEG_QUALITY, 75]
        )[1]
        expected = np.atleast_3d(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)).transpose(2, 0, 1)
        np.testing.assert_allclose(result * 255, expected[::-1], atol=1.01)
