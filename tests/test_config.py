import json
import re
from pathlib import Path

import pytest
import yaml

from relgraph.config import Config, parse_config
from relgraph.errors import InputError
from relgraph.pipeline.config_files import read_config

ROOT = Path(__file__).parents[1]


def parse(**changes):
    experiment = {"name": "x", "dataset": {"name": "mnist"}, "model": {"name": "mlp"}}
    return parse_config({"experiments": [experiment | changes]}).experiments[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [("8/255", 8 / 255), ("8 / 255.", 8 / 255), ("1e-2", 0.01), ("0.03", 0.03), ("'.5'", 0.5)],
)
def test_ways_to_write_eps(text, value):
    attack = yaml.safe_load(f"{{method: pgd, eps: {text}}}")
    assert parse(attacks=[attack]).attacks[0].settings.eps == value


@pytest.mark.parametrize(
    ("changes", "place", "message"),
    [
        ({"grap": {}}, "", "Did you mean 'graph'?"),
        ({"dataset": {"name": "cifar-10"}}, ".dataset.name", "Did you mean 'cifar10'?"),
        ({"dataset": {"path": "nowhere"}}, ".dataset.path", "does not exist"),
        ({"dataset": None}, ".dataset", "expected `key: value` pairs"),
        ({"model": {"name": "mlp", "timm": "x"}}, ".model", "exactly one"),
        ({"model": {"factory": "nets.py"}}, ".model.factory", "file.py:name"),
        (
            {"model": {"name": "mlp", "train": {"epoch": 1}}},
            ".model.train",
            "Did you mean 'epochs'?",
        ),
        ({"graph": {"keep": 5}}, ".graph.keep", "less than or equal to 1"),
        ({"graph": {"depth": "haed"}}, ".graph.depth", "Did you mean 'head'?"),
        ({"graph": {"depth": 0}}, ".graph.depth", "a number of layers"),
        ({"attacks": ["pgdl2"]}, ".attacks[0]", "Did you mean 'pgd-l2'?"),
        ({"attacks": [{"method": "pgd", "epsilon": 1}]}, ".attacks[0]", "Did you mean 'eps'?"),
        ({"attacks": [{"method": "pgd", "eps": 8}]}, ".attacks[0].eps", "Try 8/255"),
        ({"attacks": [{"method": "pgd", "eps": "0,03"}]}, ".attacks[0].eps", "not a number"),
        ({"attacks": [{"method": "pgd", "eps": "1/0"}]}, ".attacks[0].eps", "not a number"),
        ({"attacks": [{"method": "pgd", "eps": -1}]}, ".attacks[0].eps", "greater than 0"),
        ({"attacks": [{"method": "pgd", "eps": True}]}, ".attacks[0].eps", "expected a number"),
        ({"attacks": ["pgd", {"method": "pgd", "eps": 0.1}]}, ".attacks", "`name` of its own"),
        ({"attacks": [{"name": "clean", "method": "pgd"}]}, ".attacks", "reserved"),
        ({"attacks": [{"method": "pgd", "eps": [0.1, 8]}]}, ".attacks[0].eps", "Try 8/255"),
        ({"attacks": [{"method": "pgd", "eps": []}]}, ".attacks[0]", "from 1 to 50 values"),
        ({"attacks": [{"method": "pgd", "eps": [0.1, 0.1]}]}, ".attacks", "`name` of its own"),
        ({"attacks": [{"method": "fgsm", "restarts": 2}]}, ".attacks[0]", "fgsm: unknown key"),
        ({"attacks": [{"method": "autoattack", "targeted": True}]}, ".attacks[0]", "unknown key"),
        ({"attacks": [{"method": "sparse", "eps": 0.03}]}, ".attacks[0].eps", "integer"),
        (
            {"attacks": [{"method": "patch", "universal": True, "restarts": 2}]},
            ".attacks[0]",
            "`restarts` has no effect",
        ),
        ({"attacks": "transfer", "model": {"timm": "resnet18"}}, "", "needs a second model"),
        ({"attacks": [{"name": "blur", "method": "pgd"}]}, "", "reserved"),
        ({"harmless": ["nois"]}, ".harmless[0].kind", "Did you mean 'noise'?"),
        ({"harmless": [{"kind": "blur", "severity": 6}]}, ".harmless[0].severity", "equal to 5"),
        (
            {"model": {"timm": "resnet18", "head": [], "train": {"adversarial": "4/255"}}},
            ".model",
            "`adversarial` needs `finetune`",
        ),
        ({"detectors": ["wsr"]}, ".detectors[0]", "Did you mean 'wsr"),
        ({"detectors": ["absent:Thing"]}, ".detectors[0]", "no module 'absent'"),
        ({"detectors": ["__main__:Thing"]}, ".detectors[0]", "a file of its own"),
        ({"detectors": ["json:JSONDecoder"]}, ".detectors[0]", "subclass of relgraph.Detector"),
        ({"name": "../up"}, ".name", "names a folder"),
    ],
)
def test_a_mistake_gets_its_place_and_a_way_out(changes, place, message):
    with pytest.raises(
        InputError, match=f"{re.escape(f'experiments[0]{place}: ')}.*{re.escape(message)}"
    ) as error:
        parse(**changes)
    assert len(str(error.value).splitlines()) == 2


def test_short_forms():
    assert [parse(name=name).name for name in ("cafe\u0301", "अंक", 2027)] == ["café", "अंक", "2027"]
    experiment = parse(
        dataset="svhn", model="cnn", attacks="cw", detectors=[{"name": "lid", "neighbours": 5}]
    )
    assert (experiment.dataset.name, experiment.model.name, experiment.attacks[0].method) == (
        "svhn",
        "cnn",
        "cw",
    )
    assert experiment.detectors[0].settings.neighbours == 5


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.name
)
def test_the_shipped_configs_are_valid(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "imagenet-photos").mkdir()
    assert parse_config(read_config(path)).experiments


def test_the_schema_has_not_drifted():
    """To renew it: python -m relgraph.config > workflow/schemas/config.schema.json"""
    stored = json.loads((ROOT / "workflow/schemas/config.schema.json").read_text())
    assert stored == Config.model_json_schema()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\ndevice: cpu\nseed: 2", "(?s)'seed' is given twice.*line 3"),
        (b"seed: 010", "base 8"),
        (b"experiments:\n\t- name: x", "line 2"),
        ("seed: 1".encode("utf-16"), "not UTF-8"),
        (b"", "pairs"),
    ],
)
def test_a_file_that_yaml_would_misread_is_refused(tmp_path, content, message):
    (tmp_path / "config.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "config.yaml")


def test_a_file_from_notepad(tmp_path):
    (tmp_path / "config.yaml").write_bytes(b"\xef\xbb\xbfseed: 10\r\ndevice: cpu \r\n")
    assert read_config(tmp_path / "config.yaml") == {"seed": 10, "device": "cpu"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transform": [{"kind": "center_crop", "size": 3}]}, "Did you mean 'center-crop'"),
        ({"transform": [{"Resize": 32}]}, "Write each as {kind: resize"),
        ({"transform": [{"kind": "resize", "size": 0}]}, "size: expected a side from 1 to 8192"),
        ({"transform": [{"kind": "center-crop", "size": 10**6}]}, "8192"),
        ({"transform": [{"kind": "pad", "padding": [1, 2, 3]}]}, "one, two or four"),
        ({"transform": ["to-tensor", {"kind": "fit", "size": 8}]}, "before `to-tensor`"),
        (
            {"transform": ["to-tensor", {"kind": "resize", "size": 8, "interpolation": "bicubic"}]},
            "where attacks work",
        ),
        ({"background": True}, "a colour's name"),
        ({"background": [1, 2]}, "a colour's name"),
    ],
)
def test_a_wrong_recipe_is_explained(keys, message):
    experiment = {"name": "x", "model": "mlp", "dataset": {"name": "mnist-5k", **keys}}
    with pytest.raises(InputError, match=message):
        parse_config({"experiments": [experiment]})


def test_lists_of_budgets_and_severities_stand_for_one_entry_each():
    attacks = [{"method": "pgd", "eps": ["2/255", 0.1], "targeted": True, "max_images": 9}]
    experiment = parse(attacks=attacks, harmless=["blur", {"kind": "noise", "severity": [1, 4]}])
    found = [
        (e.name, e.options["eps"], e.options["targeted"], e.max_images) for e in experiment.attacks
    ]
    assert found == [("pgd-2_255", 2 / 255, True, 9), ("pgd-0.1", 0.1, True, 9)]
    assert [change.name for change in experiment.harmless] == ["blur", "noise-1", "noise-4"]
