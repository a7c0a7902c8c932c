import argparse
import os

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from relgraph.errors import InputError
from relgraph.models.weights import load_weights


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


def prefixed(prefix, model):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize(
    "content",
    [
        lambda model: model.state_dict(),
        lambda model: nn.DataParallel(model).state_dict(),
        lambda model: prefixed("_orig_mod.", model),
        lambda model: prefixed("module._orig_mod.", model),
        lambda model: {"epoch": 3, "model_state_dict": model.state_dict(), "best": np.float64(0.9)},
        lambda model: {
            "state_dict": prefixed("net.", model) | {"loss.weight": torch.ones(2)},
            "hyper_parameters": argparse.Namespace(rate=0.1, classes=np.arange(3)),
            "pytorch-lightning_version": "2.5.0",
        },
    ],
)
def test_checkpoints_as_they_are_saved(tmp_path, content):
    saved, loaded = network(), network()
    torch.save(content(saved), tmp_path / "best.ckpt")
    load_weights(loaded, tmp_path / "best.ckpt")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_safetensors(tmp_path):
    saved, loaded = network(), network()
    save_file(saved.state_dict(), tmp_path / "best.safetensors")
    load_weights(loaded, tmp_path / "best.safetensors")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (network(), "state_dict"),
        (nn.Linear(3, 4).state_dict(), "does not fit"),
        (prefixed("ema.", network()) | prefixed("net.", network()), "several copies"),
    ],
)
def test_unusable_checkpoints_are_explained(tmp_path, content, message):
    torch.save(content, tmp_path / "best.pt")
    with pytest.raises(InputError, match=message):
        load_weights(network(), tmp_path / "best.pt")


@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs", b"hello", b"PK\x03\x04 cut short"]
)
def test_a_damaged_file_is_named(tmp_path, content):
    (tmp_path / "best.pt").write_bytes(content)
    with pytest.raises(InputError, match=r"best\.pt is damaged"):
        load_weights(network(), tmp_path / "best.pt")


def test_nothing_in_the_file_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": MakesAFolder()}, tmp_path / "best.pt")
    with pytest.raises(InputError):
        load_weights(network(), tmp_path / "best.pt")
    assert not (tmp_path / "made").exists()
