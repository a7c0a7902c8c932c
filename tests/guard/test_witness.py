"""Choosing, saving and loading a witness. The hub's weights are stood in for by tiny networks."""

import copy

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

from relgraph import Guard, RelgraphError
from relgraph.detectors.witness import choice
from relgraph.detectors.witness.networks import Pretrained, Witness
from relgraph.storage.tables import MemoryTable
from tests.stages import digit_model, quick_guard

MODEL, IMAGES, LABELS = digit_model()


@pytest.fixture
def hub(monkeypatch):
    """The names that can be downloaded. Each has random weights of its own."""
    available, create = set(), timm.create_model

    def create_model(name, pretrained=False, **arguments):
        if pretrained and name not in available:
            raise OSError("no connection")
        torch.manual_seed(len(name) if pretrained else 0)
        small = {
            "depth": 1,
            "embed_dim": 16,
            "num_heads": 1,
            "pretrained_cfg_overlay": {"input_size": (3, 32, 32)},
        }
        small["num_classes"] = 0 if "dinov2" in name else 1000
        return create("test_vit", **small | {"img_size": 32} | arguments)

    monkeypatch.setattr(timm, "create_model", create_model)
    return available


def chosen(model, labeller, shape=(3, 32, 32)):
    images = functional.interpolate(torch.rand(40, shape[0], 2, 2), shape[1:])
    labels = labeller(images).argmax(1)
    reference = MemoryTable({"image": images.numpy(), "label": labels.numpy()})
    return choice.choose_witness("auto", model, reference, 0)


def linear(n_classes, shape=(3, 32, 32)):
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), n_classes))


def test_imagenets_classes_get_a_published_classifier_that_is_not_the_model(hub):
    hub.update([*choice.PUBLISHED, *choice.BACKBONES])
    first, second = (Pretrained(name, None, True, True).eval() for name in choice.PUBLISHED[:2])
    assert str(chosen(linear(1000), first)) == f"the published classifier {choice.PUBLISHED[0]}"
    assert chosen(first, second).name == choice.PUBLISHED[1]
    hub.remove(choice.PUBLISHED[0])
    assert chosen(linear(1000), second).name == choice.PUBLISHED[1]


@pytest.mark.parametrize("n_classes", [5, 1000])
def test_other_photos_get_a_backbone(hub, n_classes):
    hub.update([*choice.PUBLISHED, *choice.BACKBONES])
    assert chosen(model := linear(n_classes), model).name == choice.BACKBONES[0]


def test_a_model_that_was_tuned_from_the_backbone_gets_another(hub):
    hub.update(choice.BACKBONES)
    tuned = Pretrained(choice.BACKBONES[0], 112, True, True).eval().requires_grad_(False)
    for parameter in tuned.parameters():
        parameter += 0.2 * parameter.std() * torch.randn_like(parameter)
    tuned.network.reset_classifier(4)
    assert chosen(tuned, tuned).name == choice.BACKBONES[1]


def test_digits_and_a_machine_without_the_hub_get_a_trained_one(hub):
    assert "could be downloaded" in str(chosen(model := linear(5), model))
    hub.add(choice.BACKBONES[0])
    witness = chosen(model := linear(5, (1, 28, 28)), model, (1, 28, 28))
    assert (witness.kind, witness.reason) == ("trained", "")


def test_the_file_holds_a_named_witness_and_loading_downloads_nothing(hub, tmp_path):
    with pytest.raises(RelgraphError, match="timm cannot create 'resnet18': no connection"):
        quick_guard(witness="resnet18")
    hub.add("resnet18")
    (guard := quick_guard(witness="resnet18")).save(tmp_path / "guard")
    hub.clear()
    loaded = Guard.load(tmp_path / "guard", MODEL)
    assert loaded.scan(IMAGES[300:340]).equals(guard.scan(IMAGES[300:340]))
    assert loaded.summary.witness == "the pretrained backbone resnet18, under a probe"
    with pytest.raises(RelgraphError, match="leave `witness` out"):
        Guard.load(tmp_path / "guard", MODEL, nn.Flatten())


def test_a_pretrained_witness_gives_timms_own_logits():
    witness, images = Pretrained("test_vit", 96, True, False).eval(), torch.rand(3, 3, 96, 96)
    peer = timm.create_model("test_vit", img_size=96).eval()
    peer.load_state_dict(witness.network.state_dict())
    torch.testing.assert_close(witness(images), peer((images - witness.mean) / witness.std))


def test_a_file_cannot_name_a_witness_to_fetch():
    fields = {"kind": "backbone", "name": "hf-hub:some/one", "side": None}
    with pytest.raises(RelgraphError, match="not one of timm's own"):
        Witness.restore(fields, {}, (3, 8, 8), torch.device("cpu"))


@pytest.mark.parametrize("order", [range(10), range(9, -1, -1)])
def test_a_users_own_witness_is_given_again_and_checked(tmp_path, order):
    own = copy.deepcopy(MODEL).train()
    own[-1].weight[:], own[-1].bias[:] = 2 * own[-1].weight[order], 2 * own[-1].bias[order]
    (guard := quick_guard(witness=own)).save(path := tmp_path / "guard")
    # Outputs in another order are read through a probe.
    assert ("probe/weights" in guard.detector.state) == (order[0] == 9) and own.training
    assert Guard.load(path, MODEL, own).scan(IMAGES[:50]).equals(guard.scan(IMAGES[:50]))
    with pytest.raises(RelgraphError, match="load as `witness`"):
        Guard.load(path, MODEL)
    with pytest.raises(RelgraphError, match="fitted with another witness"):
        Guard.load(path, MODEL, MODEL)
    own[-1].weight.data *= 1.1
    with pytest.raises(RelgraphError, match="the witness has changed"):
        guard.scan(IMAGES[:5])


def test_a_thousand_classes_with_under_one_image_each():
    model, images = linear(1000, (1, 8, 8)).eval(), torch.rand(300, 1, 8, 8)
    model[1].bias.data = -model[1].weight.data.sum(1) / 2
    guard = Guard.fit(model, images, labels := model(images).argmax(1), progress=False)
    assert len(labels.unique()) > 200 and guard.summary.threats.n_adversarial.sum() > 25
    assert guard.scan(torch.rand(300, 1, 8, 8)).flagged.mean() < 0.15
