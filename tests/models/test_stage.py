import numpy as np
import pytest
import timm
import torch

from relgraph import GraphExtractor
from relgraph.errors import InputError
from relgraph.models import training
from relgraph.models.checks import refuse_chance_accuracy
from relgraph.models.classes import output_indices
from relgraph.models.networks import mlp
from relgraph.models.settings import ModelSettings
from relgraph.models.store import load_model
from relgraph.pipeline.stages.labels import with_model_labels
from relgraph.storage.header import Format
from relgraph.storage.tensors import write_tensors
from tests.stages import digit_model, make_digit_dataset, make_model

FACTORY = """
from torch import nn
def build(width=48):
    return nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
                         nn.Linear(128, width), nn.ReLU(), nn.Linear(width, 10))
"""


@pytest.fixture
def factory(tmp_path):
    (tmp_path / "nets.py").write_text(FACTORY)
    return f"{tmp_path}/nets.py:build"


def accuracy(path, dataset, factory=None):
    images = with_model_labels(dataset.held_out, path)
    logits = load_model(path, factory=factory)(torch.from_numpy(images.read("image")))
    return np.mean(logits.argmax(1).numpy() == images.read("label"))


def test_the_mlp_is_the_papers():
    model = mlp((1, 28, 28), 10)
    assert [m.out_features for m in model if hasattr(m, "weight")] == [600, 400, 300, 200, 100, 10]
    assert model[1].in_features == 784 and isinstance(model[-2], torch.nn.Sigmoid)


def test_training_resumes_to_the_same_weights(tmp_path, monkeypatch, capsys):
    dataset = make_digit_dataset(tmp_path)
    settings = {"name": "cnn", "train": {"epochs": 3, "augment": ["shift"]}}
    undisturbed = load_model(path := make_model(tmp_path, **settings)).state_dict()
    assert accuracy(path, dataset) > 0.8
    save = training._save

    def save_and_die(model, optimizer, epochs, path):
        save(model, optimizer, epochs, path)
        if epochs == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        make_model(tmp_path, **settings)
    capsys.readouterr()
    resumed = load_model(make_model(tmp_path, **settings)).state_dict()
    torch.testing.assert_close(resumed, undisturbed, rtol=0, atol=0)
    assert capsys.readouterr().out.count("loss") == 1
    assert {file.name for file in path.parent.iterdir()} == {"dataset.zip", "model.safetensors"}


def test_a_factory_without_weights_is_trained_in_blocks(tmp_path, factory, monkeypatch):
    monkeypatch.setattr(training, "_SHUFFLE_BYTES", 50_000)
    dataset = make_digit_dataset(tmp_path)
    train = {"epochs": 6, "learning_rate": 0.01}
    assert (
        accuracy(
            make_model(tmp_path, factory=factory, args={"width": 30}, train=train), dataset, factory
        )
        > 0.8
    )


def test_given_weights_with_another_class_order_and_normalisation(tmp_path, factory):
    dataset = make_digit_dataset(tmp_path, trains=False)
    state = digit_model()[0].state_dict()
    state |= {name: state[name].roll(1, 0) for name in ("6.weight", "6.bias")}
    state["0.weight"] = state["0.weight"] * 0.1
    torch.save(state, weights := tmp_path / "best.pt")
    with pytest.raises(InputError, match=r"near chance.*normalisation.*class order"):
        make_model(tmp_path, weights, factory=factory, std=0.1)
    classes = {digit: (digit + 1) % 10 for digit in range(10)}
    for subset in (False, True):
        path = make_model(
            tmp_path, weights, factory=factory, std=0.1, classes=classes, subset=subset
        )
        assert accuracy(path, dataset, factory) > 0.9
    weights.unlink()
    assert accuracy(path, dataset, factory) > 0.9
    with pytest.raises(InputError, match="give it again"):
        load_model(path)


def test_a_model_that_does_not_take_the_images(tmp_path, factory):
    make_digit_dataset(tmp_path)
    with pytest.raises(InputError, match="does not take this dataset's images"):
        make_model(tmp_path, factory=factory, resize=12)
    with pytest.raises(InputError, match="`args`"):
        make_model(tmp_path, factory=factory, args={"depth": 3})


@pytest.mark.parametrize("finetune", [False, True])
def test_a_backbone_under_a_new_head(tmp_path, monkeypatch, finetune):
    dataset, backbone = (
        make_digit_dataset(tmp_path, max_train=100, max_held_out=50),
        timm.create_model("resnet10t"),
    )
    write_tensors(
        published := tmp_path / "w.safetensors", Format("x", 1), {}, training.state_arrays(backbone)
    )
    seen, forward = [], type(backbone).forward
    monkeypatch.setattr(
        type(backbone), "forward", lambda self, x: seen.append(len(x)) or forward(self, x)
    )
    settings = {"timm": "resnet10t", "head": [20, 12], "resize": 32, "train": {"epochs": 3}}
    model = load_model(
        make_model(tmp_path, None, published, finetune=finetune, check_accuracy=False, **settings)
    )
    assert sum(seen) // 100 == (3 if finetune else 1)
    assert torch.equal(model.network.backbone.conv1[0].weight, backbone.conv1[0].weight) != finetune
    assert GraphExtractor(model, 2)(dataset.held_out.read("image")).layout.sizes == [10, 12, 20]


def test_a_published_model_keeps_its_normalisation(tmp_path):
    dataset, network = (
        make_digit_dataset(tmp_path, max_held_out=30),
        timm.create_model("resnet10t").eval(),
    )
    write_tensors(
        published := tmp_path / "w.safetensors", Format("x", 1), {}, training.state_arrays(network)
    )
    classes = {digit: 100 * digit for digit in range(10)}
    options = {
        "timm": "resnet10t",
        "classes": classes,
        "subset": True,
        "resize": 8,
        "check_accuracy": False,
    }
    model, images = (
        load_model(make_model(tmp_path, None, published, **options)),
        torch.rand(2, *dataset.shape),
    )
    mean, std = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    torch.testing.assert_close(model(images), network((images - mean) / std)[:, ::100])


def test_a_transformers_published_weights_are_kept(tmp_path):
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"  # which were first published as an .npz
    make_digit_dataset(tmp_path, max_train=20, max_held_out=30)
    network = timm.create_model(name)
    write_tensors(
        published := tmp_path / "w.safetensors", Format("x", 1), {}, training.state_arrays(network)
    )
    model = load_model(make_model(tmp_path, None, published, timm=name, check_accuracy=False))
    torch.testing.assert_close(model.network.state_dict(), network.state_dict())


def test_classes_are_matched_to_outputs():
    settings = ModelSettings(timm="resnet18")
    assert output_indices(settings, ["n01440764", "n02102040"], 1000) == [0, 217]
    with pytest.raises(InputError, match="1000 outputs and the dataset 2"):
        output_indices(settings, ["cat", "dog"], 1000)
    with pytest.raises(InputError, match="Did you mean 'dogs'"):
        output_indices(ModelSettings(timm="x", classes={"cat": 1, "dogs": 2}), ["cat", "dog"], 1000)


@pytest.mark.parametrize(
    ("n_classes", "near", "far"), [(2, 0.55, 0.65), (6, 0.3, 0.4), (500, 0.01, 0.05)]
)
def test_what_counts_as_near_chance(n_classes, near, far):
    labels = np.arange(3000) % n_classes

    def check(accuracy):
        refuse_chance_accuracy(
            labels, np.where(np.arange(3000) < 3000 * accuracy, labels, -1), False
        )

    check(far)
    with pytest.raises(InputError, match="near chance"):
        check(near)
