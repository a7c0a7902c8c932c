import numpy as np
import pandas as pd
import torch
from torch import nn

from relgraph import GraphExtractor
from relgraph.config import parse_config
from relgraph.evaluation.ablation import silence
from relgraph.pipeline.planning.plan import Plan
from tests.pipeline.in_process import run_in_this_process
from tests.workflow.project import Project


def test_a_silenced_node_no_longer_reaches_the_logits():
    body = nn.Conv2d(1, 4, 1), nn.Sigmoid(), nn.Conv2d(4, 6, 1, groups=2), nn.Tanh(), nn.Flatten()
    model, images = nn.Sequential(*body, nn.Linear(24, 2)), torch.rand(3, 1, 2, 2)
    second = model[2:4](model[:2](images).index_fill(1, torch.tensor([2]), 0))
    expected = model[4:](second.index_fill(1, torch.tensor([1]), 0))
    # After the two classes come the second convolution's six channels, and then the first's four.
    silence(GraphExtractor(model, "all"), images, np.isin(np.arange(12), [2 + 1, 8 + 2]))
    torch.testing.assert_close(model(images), expected)


def test_the_studies_vary_one_thing_each(project):
    project.config["shard_size"] = 2000
    project.experiment |= {"attacks": [{"method": "pgd", "eps": 0.15}], "detectors": ["wsr2"]}
    project.config["experiments"].append(project.experiment | {"name": "twin", "views": ["blur"]})
    project.run("--", "results/studies/ablation.csv", "results/studies/rules.csv")
    folder = project.folder / "results/studies"
    ablation, rules = (
        pd.read_csv(folder / f"{n}.csv").set_index("variant") for n in ("ablation", "rules")
    )
    rules = rules[rules.detector == "lr-degree"]
    assert list(rules.index) == ["alpha-beta", "gamma", "gradient", "guided"]
    assert rules.auroc.nunique() == 4
    assert rules.auroc_fit.nunique() >= 3 and (abs(rules.auroc_fit - rules.auroc) < 0.15).all()
    assert abs(ablation.auroc["none"] - rules.auroc["alpha-beta"]) < 0.01
    assert (
        ablation.n_silenced["S"] == ablation.n_silenced["random"] > ablation.n_silenced["none"] == 0
    )
    assert ablation.still_fooled["S"] < ablation.still_fooled["none"] == 1
    assert (folder / "rules.pdf").read_bytes().startswith(b"%PDF")

    del project.config["experiments"][1]
    assert "attack_images" not in project.pending("--", "results/studies/keep.csv")
    project.experiment["model"] = {"name": "cnn"}
    assert project.pending("--", "results/studies/activations.csv")["train_model"] == 3
    assert project.pending("--", "results/studies/rules.csv")["publish_study"] == 1


def test_the_study_of_evidence_takes_each_kind_away_or_adds_it(tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).folder)
    experiment = {"name": "x", "dataset": {"path": "digits.npz", "max_held_out": 200}}
    experiment |= {"model": {"name": "cnn", "train": {"epochs": 2}}, "harmless": "noise"}
    experiment |= {"attacks": {"method": "fgsm", "eps": 0.2}, "detectors": "fused"}
    plan = Plan(parse_config({"experiments": experiment}))
    files = plan.study_files({"study": "evidence"})
    plan.jobs.artifacts = {
        key: artifact
        for key, artifact in plan.jobs.artifacts.items()
        if key in plan.study_uses({"study": "evidence"})
    }
    run_in_this_process(plan)
    table = pd.read_csv(files["table"]).set_index("variant")
    assert table.evidence["default"] == "views texture witness robust-witness"
    assert table.evidence["without views"] == "texture witness robust-witness"
    assert table.evidence["with grad-cam"] == "views texture witness grad-cam robust-witness"
    assert table.evidence["with occlusion"] == "views texture witness occlusion robust-witness"
    assert len(table) == 9 and table.missed_fit.nunique() > 4 and table.evasion.notna().all()
