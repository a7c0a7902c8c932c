"""The robust witness and the three attackers in a run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from relgraph import Guard, RelgraphError, load_model
from relgraph.config import parse_config
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.pipeline.planning.plan import Plan
from tests.pipeline.in_process import run_in_this_process
from tests.stages import digit_model, digits
from tests.workflow.project import Project

AWARE = {"method": "adaptive", "eps": 0.08, "steps": 8, "targets": 1, "queries": 60}
EXPERIMENT = {
    "name": "x",
    "dataset": {"path": "digits.npz", "max_held_out": 300},
    "model": {"factory": "nets.py:build", "train": {"epochs": 6, "learning_rate": 0.01}},
    "graph": {"depth": 1},
    "views": "noise",
    "witness": "none",
    "harmless": [],
    "drawn_eps": 0.08,
    "attacks": [{"method": "fgsm", "eps": 0.2}],
    "detectors": {"method": "fused", "learns_from": "named"},
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).folder)

    def run(aware, **settings):
        experiment = EXPERIMENT | settings | {"attacks": [*EXPERIMENT["attacks"], AWARE | aware]}
        plan = Plan(parse_config({"experiments": experiment}))
        run_in_this_process(plan, with_report="certified" in settings)
        return plan, pd.read_csv(plan.tables.file("adaptive.csv")).set_index("attacker")

    return run


def test_the_tables_and_the_guard_certify_the_same_images_and_no_attacker_breaks_one(run):
    attackers = {"attacker": ["file", "source", "queries"]}
    plan, aware = run(attackers, certified=True, robust_witness={"epochs": 25})
    (row,) = pd.read_csv(plan.tables.file("certified.csv")).itertuples()
    assert row.eps == 0.08 and 0.3 < row.certified_low < row.certified < row.certified_high
    assert np.allclose(aware.certified, row.certified) and not aware.n_certificates_broken.any()
    assert aware.adaptive_success["file"] == aware.adaptive_success.max() > 0
    assert (aware.adaptive_low <= aware.adaptive_success).all()
    model = load_model(plan.runs[0].files["model"][0], factory="nets.py:build")
    assert Guard.load(plan.runs[0].guard, model).summary.certified == pytest.approx(
        row.certified, abs=1e-4
    )

    own, defenders = (
        Dataset(*Path().glob(f"results/store/{stage}/*/dataset.zip"))
        for stage in ("attackers-datasets", "datasets")
    )
    assert set(own.held_out.read("source_id")) == set(
        defenders.where("part", Part.TEST).read("source_id")
    )
    assert len(list(Path().glob("results/store/robust-witnesses/*/witness.*"))) == 2


def test_photos_need_no_witness_of_either_kind(run):
    pixels, labels = digits()
    photos = pixels[:500, :, :, None].repeat(3, 1).repeat(3, 2).repeat(3, 3)
    np.savez("photos.npz", x=photos, y=labels[:500])
    plan, _ = run(
        {"max_images": 4, "steps": 1},
        dataset={"path": "photos.npz", "max_held_out": 200},
        model={"name": "mlp", "train": {"epochs": 10}, "check_accuracy": False},
        witness="auto",
        detectors={
            "method": "fused",
            "learns_from": "named",
            "evidence": {"witness": False, "graphs": False},
        },
    )
    guard = Guard.load(plan.runs[0].guard, load_model(plan.runs[0].files["model"][0]))
    assert guard.summary.evidence == ["views", "texture"]


def test_a_robust_model_of_ones_own_is_the_witness(run):
    torch.save(digit_model()[0].state_dict(), "robust.pt")
    own = {"factory": "nets.py:build", "weights": "robust.pt"}
    plan, aware = run({"max_images": 10}, robust_witness={"model": own})
    assert aware.certified.isna().all() and aware.adaptive_success.notna().all()
    model = load_model(plan.runs[0].files["model"][0], factory="nets.py:build")
    guard = Guard.load(plan.runs[0].guard, model, robust_witness=digit_model()[0])
    assert "robust-witness" in guard.summary.evidence


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"certified": True, "detectors": "wsr2"}, "no detector reads the robust witness"),
        ({"attacks": ["fgsm", AWARE | {"eps": 8}]}, "write 8/255"),
        ({"attacks": ["fgsm", AWARE | {"norm": "patch", "eps": 9}]}, "wider than the images"),
        (
            {
                "attacks": ["fgsm", AWARE | {"against": "Entropy"}],
                "detectors": "pytorch_ood:Entropy",
            },
            "`queries`",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_job(run, settings, message):
    with pytest.raises(RelgraphError, match=message):
        Plan(parse_config({"experiments": EXPERIMENT | settings}))
