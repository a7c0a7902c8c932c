import numpy as np
import pytest
import torch

from relgraph.attacks.checked import run_attack
from relgraph.attacks.methods.gradient import Fgsm
from relgraph.attacks.store import open_adversarial_set
from relgraph.errors import InputError
from relgraph.models.store import load_model
from relgraph.pipeline.stages.attack import attack_shard
from relgraph.pipeline.stages.parameters import AttackImages
from relgraph.pipeline.stages.task import Task
from tests.stages import digits, make_digit_dataset, make_model


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("external")
    dataset = make_digit_dataset(folder)
    model = load_model(make_model(folder, name="cnn", train={"epochs": 2}))
    ids = np.arange(300)[::-1].copy()
    images, labels = (
        torch.from_numpy(digits()[0][ids, None]) / 255,
        torch.from_numpy(digits()[1][ids]),
    )
    return folder, dataset, ids, run_attack(Fgsm(eps=0.1), model, images, labels)


def enter(folder, options, **arrays):
    np.savez(folder / "theirs.npz", **arrays)
    inputs = {"dataset": [folder / "out/dataset.zip"], "model": [folder / "out/model.safetensors"]}
    parameters, shard = AttackImages(None, options, None), folder / "out/0.zip"
    locations = {"path": folder / "theirs.npz"}
    attack_shard(Task(parameters, 0, "", inputs, {"images": shard}, locations=locations))
    return open_adversarial_set([shard])


@pytest.mark.parametrize(
    "arrange", [lambda x: x, lambda x: x[:, 0], lambda x: x.transpose(0, 2, 3, 1)]
)
def test_copies_are_judged_again_and_stay_in_their_sources_part(made, arrange):
    folder, dataset, ids, outcome = made
    found = enter(folder, {"eps": 0.1}, x=arrange(outcome.images.numpy()), source_id=ids)
    part_of = dict(zip(*(dataset.held_out.read(c) for c in ("source_id", "part")), strict=True))
    expected = {i: part_of[i] for i in ids[outcome.success] if i in part_of}
    assert len(expected) > 10
    assert dict(zip(found.read("source_id"), found.read("part"), strict=True)) == expected
    np.testing.assert_array_equal(
        found.read("image"), outcome.images[299 - found.read("source_id")]
    )


def test_unusable_sets_are_explained(made):
    folder, _, ids, outcome = made
    images = outcome.images.numpy()
    for options, arrays, message in [
        ({}, {"x": images * 255, "source_id": ids}, r"outside \[0, 1\]"),
        ({"eps": 0.05}, {"x": images, "source_id": ids}, "above its ε"),
        ({}, {"x": images, "source_id": ids + 5000}, "not in the dataset"),
        ({}, {"x": images[..., :7], "source_id": ids}, "shape"),
    ]:
        with pytest.raises(InputError, match=message):
            enter(folder, options, **arrays)
