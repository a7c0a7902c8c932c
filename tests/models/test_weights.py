import argparse
import collections
import os

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file, save_model
from torch import nn

from relgraph.errors import InputError
from relgraph.models.training import load_state_arrays, state_arrays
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


class Hyperparameters(dict):
    pass


class History(list):
    pass


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("key", ["model", "weights", None])
def test_whatever_else_a_checkpoint_holds(tmp_path, key, as_zip):
    saved, loaded = network(), network()
    optimizer = torch.optim.Adam(saved.parameters())
    saved(torch.rand(5, 3)).sum().backward(), optimizer.step()
    shared = collections.defaultdict(list, loss=[0.3])
    others = {
        "history": [shared, shared, collections.defaultdict(int), History([1, 2])],
        "recent": collections.deque([1.0], 5),
        "args": Hyperparameters(rate=0.1, folder=tmp_path, steps=range(3), tags={"a"}),
        "optimizer": optimizer.state_dict(),
        "random": np.random.default_rng(0).bit_generator.state | {"array": np.arange(3)},
    }
    content = others | ({key: saved.state_dict()} if key else saved.state_dict())
    torch.save(content, tmp_path / "best.pt", _use_new_zipfile_serialization=as_zip)
    load_weights(loaded, tmp_path / "best.pt")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_a_network_that_reads_its_version(tmp_path, save):
    saved, loaded, again = (torchvision.models.mnasnet0_5() for _ in range(3))
    save(saved.state_dict(), tmp_path / "weights.bin")
    load_weights(loaded, tmp_path / "weights.bin")
    load_state_arrays(again, state_arrays(loaded))
    torch.testing.assert_close(again.state_dict(), saved.state_dict())


def test_tied_weights_and_short_floats_in_safetensors(tmp_path):
    def tied():
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        model[1].weight = model[0].weight
        return model

    saved, loaded = tied().bfloat16(), tied()
    save_model(saved, tmp_path / "best.safetensors")
    load_weights(loaded, tmp_path / "best.safetensors")
    torch.testing.assert_close(loaded.state_dict(), saved.float().state_dict())


def test_a_batch_norm_from_before_batches_were_counted(tmp_path):
    saved, loaded = network(), network()
    torch.save({k: v for k, v in saved.state_dict().items() if "num_" not in k}, tmp_path / "old")
    load_weights(loaded, tmp_path / "old")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_a_protocol_that_torch_cannot_load_safely_is_named(tmp_path):
    torch.save(network().state_dict(), tmp_path / "best.pt", pickle_protocol=4)
    with pytest.raises(InputError, match="pickle_protocol"):
        load_weights(network(), tmp_path / "best.pt")
