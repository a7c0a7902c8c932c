"""A user's working folder, with a small experiment on scikit-learn's digits."""

import copy
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import yaml
from sklearn.datasets import load_digits

from relgraph.evaluation.description import TABLES

ROOT = Path(__file__).parents[2]
COMPARED_TABLES = [name for name in TABLES if name != "cost"]

TAGGED = [
    *("train_model", "attack_images", "extract_graphs", "record_reference", "compare_views"),
    *("attack_detector", "fit_gpu_detector", "draw_inputs"),
]

NETS = """
from torch import nn
from widths import HIDDEN

def build():
    return nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
                         nn.Linear(128, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 10))
"""
PLUGIN = """
import relgraph

class Roughness(relgraph.Detector):
    needs = {"images", "gpu"}
    power: float = 1

    def measure(self, inputs, prepared):
        return (abs(inputs.images[..., 1:] - inputs.images[..., :-1]) ** self.power).mean((1, 2))

    smooth_measure = measure
"""
CONFIG = {
    "device": "cpu",
    "shard_size": 400,
    "experiments": [
        {
            "name": "small",
            "dataset": {"path": "digits.npz"},
            "model": {"factory": "nets.py:build", "train": {"epochs": 6, "learning_rate": 0.01}},
            "views": ["shift", "noise"],
            "witness": "none",  # whose jobs the wheel's test runs
            "harmless": ["noise", "jpeg"],
            "attacks": [
                {"method": "pgd", "eps": "30/255"},
                {
                    "method": "adaptive",
                    "against": "Roughness",
                    "eps": 0.15,
                    "steps": 20,
                    "max_images": 40,
                },
            ],
            "detectors": [
                "wsr2",
                {"method": "fused", "evidence": {"distances": True}},
                {"method": "plugin:Roughness", "power": 2},
            ],
        }
    ],
}


class Project:
    def __init__(self, folder, config_file="config.yaml"):
        self.config_file = config_file
        self.folder, self.config = Path(folder), copy.deepcopy(CONFIG)
        self.experiment = self.config["experiments"][0]
        self.environment = os.environ.copy()
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / "digits.npz").exists():
            digits = load_digits()
            np.savez(self.folder / "digits.npz", x=digits.images / 16, y=digits.target)
            for name, text in {"nets": NETS, "widths": "HIDDEN = 48\n", "plugin": PLUGIN}.items():
                (self.folder / f"{name}.py").write_text(text)

    def command(self, *options, comment=""):
        (self.folder / self.config_file).write_text(comment + yaml.safe_dump(self.config))
        workflow = [sys.executable, "-m", "snakemake", "--snakefile", str(ROOT / "Snakefile")]
        return [
            *workflow,
            "--configfile",
            self.config_file,
            "--set-threads",
            *(f"{rule}=1" for rule in TAGGED),
            *options,
        ]

    def run(self, *options, prefix=(), succeeds=True, comment=""):
        """Everything that the run printed."""
        done = subprocess.run(
            [*prefix, *self.command(*options, comment=comment)],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert (done.returncode == 0) == succeeds, done.stdout[-6000:]
        return done.stdout

    def pending(self, *options, comment=""):
        """How many jobs of each rule a run would start, without those that only publish."""
        printed = self.run("--dry-run", *options, comment=comment)
        counts = dict(re.findall(r"^([a-z_]+) +(\d+)$", printed, re.MULTILINE))
        ignored = ("total", "all", "publish_results", "draw_report", "pack_guard")
        return Counter({rule: int(n) for rule, n in counts.items() if rule not in ignored})

    def tables(self):
        folder = self.folder / "results" / "tables"
        return {name: (folder / f"{name}.csv").read_text() for name in COMPARED_TABLES}

    def finished_files(self):
        """Each stored file's identity. A job with two outputs is finished once it has both."""
        store = self.folder / "results" / "store"
        partners = {"graphs": "activations", "activations": "graphs"}
        files = {}
        for path in store.glob("*/*/[!.]*"):
            stage = path.parents[1].name
            partner = store / partners.get(stage, stage) / path.parent.name / path.name
            if (path.suffix == ".zip" or path.name == "model.safetensors") and partner.exists():
                files[path] = path.stat().st_ino, path.stat().st_size
        return files
