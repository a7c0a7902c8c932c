"""Texture, heatmaps, occlusion and the witness's part in `fused`, against literal versions."""

import itertools

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_sample_images
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn import functional
from torchvision.models import resnet18

from relgraph import GraphExtractor
from relgraph.detectors.evidence import heatmaps
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.occlusion import hottest_window, look_again
from relgraph.detectors.evidence.texture import texture
from relgraph.detectors.evidence.worthwhile import worthwhile
from relgraph.detectors.fused.floor import fit_floor, with_floor
from relgraph.detectors.fused.opinion import disagreement
from relgraph.detectors.fused.ridge import fit_ridge
from relgraph.detectors.witness.denoising import denoised
from relgraph.graphs.settings import GraphSettings
from relgraph.models.networks import Classifier, cnn, mlp


def test_texture_is_its_formula():
    image = torch.rand(1, 3, 12, 18)
    plane = image[0].mean(0).numpy()
    sizes = np.abs(plane[:, 2:] - 2 * plane[:, 1:-1] + plane[:, :-2]) + 1e-3
    tiles = [sizes[y : y + 2, x : x + 2].mean() for y in range(11) for x in range(15)]
    expected = np.log([np.sqrt((sizes**2).mean()), sizes.max(), min(tiles), max(tiles)])
    np.testing.assert_allclose(texture(image)[0, :5], [np.log(sizes).mean(), *expected], atol=1e-5)


@given(st.integers(1, 4), st.integers(1, 30), st.integers(1, 30), st.booleans())
def test_texture_and_its_gradient_are_finite_on_any_image(channels, height, width, is_blank):
    images = (torch.rand(2, channels, height, width) * (not is_blank)).requires_grad_()
    found = texture(images)
    assert found.shape == (2, 40 if channels == 1 else 80) and found.isfinite().all()
    assert torch.autograd.grad(found.sum(), images)[0].isfinite().all()


@given(st.integers(0, 999))
def test_the_hidden_window_holds_the_most_heat(seed):
    heat = torch.rand(1, 32, 32, generator=torch.Generator().manual_seed(seed)) ** 8
    corners = itertools.product(range(24), repeat=2)
    sums = [float(heat[0, y : y + 9, x : x + 9].sum()) for y, x in corners]
    mask, share = hottest_window(heat, (64, 96))
    assert mask.sum() == 18 * 27 and float(share * heat.sum()) == pytest.approx(max(sums), rel=1e-4)
    assert float(heat[mask[:, ::2, ::3]].sum()) == pytest.approx(max(sums), rel=2e-3)


@pytest.mark.parametrize("kind", ["relevance", "grad-cam"])
def test_hiding_a_patch_brings_the_class_back(kind):
    """Class 1 answers to red, of which only the patch has any."""
    layers = nn.Conv2d(3, 2, 3, padding=1, bias=False), nn.Conv2d(2, 2, 3, padding=1, bias=False)
    model = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    model.extend([nn.Flatten(), nn.Linear(2, 2, bias=False)]).eval().requires_grad_(False)
    layers[0].weight[:] = torch.tensor([[0, 1.0, 0], [60, -30, 0]])[..., None, None]
    layers[1].weight[:], model[-1].weight[:] = torch.eye(2)[..., None, None], torch.eye(2)
    images = torch.tensor([0, 0.5, 0])[:, None, None].repeat(2, 1, 64, 80)
    images[0, 0, 5:17, 60:72] = images[1, 0, 40:52, 3:15] = 1
    extractor = GraphExtractor(model, heatmaps.relevance_depth(model, (3, 64, 80)), alpha=1)
    maps = (
        heatmaps.grad_cam(model, images)
        if kind == "grad-cam"
        else heatmaps.relevance_map(extractor, images)
    )
    found = look_again(model, images, maps)
    assert model(images).argmax(1).tolist() == [1, 1] and found[:, :2].argmax(1).tolist() == [0, 0]
    assert found[:, 2].min() > 0.9


def test_grad_cam_is_the_class_activation_map_under_average_pooling():
    model, images = resnet18(num_classes=3).eval(), torch.rand(2, 3, 96, 96)
    with torch.no_grad():
        maps = nn.Sequential(*list(model.children())[:-2])(images)
        weights = model.fc.weight[model(images).argmax(1)]
        cam = (weights[..., None, None] * maps).sum(1, keepdim=True).relu()
    expected = functional.interpolate(cam, 32, mode="bilinear")[:, 0] / 32**2
    torch.testing.assert_close(heatmaps.grad_cam(model, images), expected, atol=1e-7, rtol=1e-3)


def test_relevance_goes_no_deeper_than_a_fine_enough_map():
    # The last stage's five convolutions lead back to the maps of 14×14.
    assert heatmaps.relevance_depth(resnet18().eval(), (3, 224, 224)) == 6
    assert heatmaps.relevance_depth(mlp((1, 8, 8), 3), (1, 8, 8)) == 6


def test_sharing_the_forward_pass_with_the_heatmap_changes_no_evidence():
    model, images = Classifier(resnet18(num_classes=3)).eval(), torch.rand(3, 3, 64, 64)
    extractor = EvidenceExtractor(model, {"occlusion"}, GraphSettings()).for_images_of((3, 64, 64))
    found = extractor(images).statistics()
    expected = extractor.activations(images) | {
        "occlusion": extractor.look("occlusion", images).detach()
    }
    assert found.keys() == expected.keys()
    for name, column in expected.items():
        np.testing.assert_allclose(found[name], column, atol=1e-5)


def test_what_is_worthwhile_depends_on_the_model():
    wishes = {"graphs", "occlusion", "grad-cam"}
    assert worthwhile(mlp((1, 8, 8), 3), (1, 8, 8), wishes) == {"graphs"}
    assert worthwhile(cnn((3, 32, 32), 3), (3, 32, 32), wishes) == set()
    assert worthwhile(cnn((3, 64, 64), 3), (3, 64, 64), wishes) == {"occlusion"}
    assert worthwhile(timm.create_model("test_vit", img_size=224), (3, 224, 224), wishes) == {
        "occlusion"
    }
    without_rules = nn.Sequential(cnn((3, 64, 64), 3), nn.Softmax(1), nn.Linear(3, 3))
    assert worthwhile(without_rules, (3, 64, 64), wishes) == {"grad-cam"}


def test_ridge_readings_are_scikit_learns_out_of_fold():
    block, targets, folds = torch.randn(200, 6) * 3 + 1, torch.randn(200, 2), torch.arange(200) % 4
    targets += block[:, :2]
    found = fit_ridge(block, targets, shares := torch.rand(200) + 0.5, folds, 0.1).out_of_fold
    scaled = ((block - block.mean(0)) / block.std(0)).numpy()
    peer = Ridge(0.1 * 200).fit(scaled[folds != 0], targets[folds != 0], shares[folds != 0])
    np.testing.assert_allclose(found[folds == 0], peer.predict(scaled[folds == 0]), atol=0.02)


def test_disagreement_follows_the_witnesss_own_class_across_views():
    logits = torch.tensor([[[5.0, 4, 0], [3, 9, 2]]])
    found = disagreement(logits, torch.tensor([[0.2, 0.1, 0.7]]).log())[0]
    np.testing.assert_allclose(found[:2], [np.arcsinh(np.log(0.2)), np.log(0.2 / 0.7)], rtol=1e-5)
    np.testing.assert_allclose(found[7:9], np.arcsinh([5, 1 - 5]), rtol=1e-5)


def test_the_floor_ranks_by_doubt_and_leaves_high_scores_alone():
    fitted = fit_floor(torch.randn(500), torch.randn(500) - 8)
    scores, doubts = torch.tensor([-9.0, -4, 0, 3]), torch.tensor([2.0, 0, 9, -9])
    found = with_floor(scores, doubts, fitted)
    assert found[1] < found[0] < 0 and found[2:].tolist() == [0, 3]
    raised = fit_floor(torch.randn(500), harmless := torch.randn(500) + 1)
    assert (harmless > raised["floor/level"]).float().mean() == pytest.approx(0.03, abs=0.003)


def test_denoising_takes_noise_away_and_leaves_a_clean_photo():
    photo = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    photo = functional.interpolate(photo, (40, 60), mode="area")
    noisy = photo + 0.04 * torch.randn_like(photo)
    assert (denoised(photo) - photo).std() < 0.004 and (denoised(noisy) - photo).std() < 0.028
