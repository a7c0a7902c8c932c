"""Each stage on a simulated GPU, and on a real one where there is one, against the CPU."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from benchmarks.gpu import sections
from relgraph import GraphExtractor, Guard, RelgraphError
from relgraph.adaptive.trial import Trial
from relgraph.attacks.built_in import ATTACKS
from relgraph.attacks.checked import run_attack
from relgraph.config import parse_config
from relgraph.detectors.evidence.heatmaps import grad_cam
from relgraph.detectors.witness.networks import Pretrained
from relgraph.graphs.resident import Resident
from relgraph.graphs.settings import RULE_NAMES
from relgraph.graphs.tracing.activations import ActivationRecorder
from relgraph.models.networks import Classifier, cnn, dense_head
from relgraph.models.settings import TrainingSettings
from relgraph.models.training import train
from relgraph.pipeline.planning.plan import Plan
from relgraph.runtime import device_of
from relgraph.runtime.filters import warp
from relgraph.storage.tables import MemoryTable
from tests.adaptive.fits import SMOOTH, attack, defence_of
from tests.attacks.test_attacks import create, sample
from tests.graphs.test_transformers import Transformer
from tests.graphs.test_whole_network import Residual, settled
from tests.pipeline.in_process import run_in_this_process
from tests.reference.dense import as_dict
from tests.stages import certified_guard, digit_guard, digit_model
from tests.workflow.project import Project

MODELS = {
    "dense": (lambda: dense_head([70, 90, 40, 5], "tanh"), (70,)),
    "cnn": (lambda: cnn((3, 16, 16), 4), (3, 16, 16)),
    "residual": (Residual, (2, 8, 8)),
    **{
        mixer: (partial(Transformer, mixer, is_gated=True), (2, 4, 4))
        for mixer in ("causal", "sequence first", "windows", "channels", "conv1d")
    },
}


def moved(model, device):
    return copy.deepcopy(model).to(device)


@pytest.fixture(scope="module", autouse=True)
def _fitted_on_the_cpu():
    digit_guard()


@pytest.mark.parametrize("rule", RULE_NAMES)
@pytest.mark.parametrize("name", MODELS)
def test_graphs_and_statistics_equal_the_cpus(gpu, name, rule):
    build, shape = MODELS[name]
    # In float64, so that another order of sums swaps no edge at the cutoff.
    model, images = settled(build()).double(), torch.randn(5, *shape)
    expected, found = (
        GraphExtractor(own, "all", 0.2, rule=rule).extract(images, ActivationRecorder(own), True)
        for own in (model, moved(model, gpu))
    )
    assert found.device.type == gpu.type and expected.device is None
    assert as_dict(found, 4) == pytest.approx(as_dict(expected, 4), rel=1e-5)
    np.testing.assert_array_equal(found.degree, expected.degree)
    for statistic in ("importance", "outer_edges"):
        np.testing.assert_allclose(getattr(found, statistic), getattr(expected, statistic), 1e-5)
    for column in ("node_activations", "layer_0"):
        np.testing.assert_allclose(found.table.read(column), expected.table.read(column), 1e-5)


def test_a_large_batch_of_edges_is_selected_as_on_the_cpu(gpu):
    model, images = dense_head([700, 600, 10]).double(), torch.randn(64, 700)
    expected, found = (GraphExtractor(own)(images) for own in (model, moved(model, gpu)))
    np.testing.assert_array_equal(found.degree, expected.degree)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_lower_precision_in_the_callers_settings_changes_no_graph(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    extractor = GraphExtractor(cnn((3, 32, 32), 10).eval().to(device), "all")
    images = torch.rand(32, 3, 32, 32)
    expected = extractor(images)
    torch.set_float32_matmul_precision("medium")  # TF32 on a GPU, and bfloat16 on recent CPUs
    try:
        with torch.autocast(device):
            found = extractor(images)
            assert torch.is_autocast_enabled(device)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_array_equal(found.degree, expected.degree)


def test_relevance_that_overflows_is_refused(gpu):
    model = dense_head([9, 8, 7, 2])
    for own in (model, moved(model, gpu)):
        with pytest.raises(RelgraphError, match="relevance is NaN or infinite"):
            GraphExtractor(own, keep=0.2, alpha=1e30)(torch.rand(2, 9))


def test_an_edge_that_overflows_by_itself_is_refused(either_path):
    model = dense_head([2, 2, 2])
    # The first unit is off, so its edges are ∞ · 0, while every sum stays finite or unused.
    model[0].weight.data = torch.tensor([[-1e30, 0.0], [0.0, 1.0]])
    with pytest.raises(RelgraphError, match="relevance is NaN or infinite"):
        GraphExtractor(model, keep=0.5)(torch.tensor([[1e30, 1.0]]))


@pytest.mark.parametrize("size", [(5, 4), (14, 25), (4, 20)])
def test_resampling_has_torchs_gradient_without_its_atomic_sums(gpu, size):
    images, maps = torch.rand(3, 2, 7, 9), torch.randn(3, 2, 3)
    model, weights = Classifier(nn.Identity(), resize=size), torch.randn(3, 2, *size)

    def gradient(device):
        tracked = images.to(device).requires_grad_()
        result = model.preprocess(warp(tracked, maps.to(device)))
        return result, torch.autograd.grad(result, tracked, weights.to(device))[0]

    expected, (found, found_gradient) = gradient("cpu"), gradient(gpu)
    torch.testing.assert_close((found.cpu(), found_gradient.cpu()), expected, atol=2e-5, rtol=0)
    nodes, names = [found.grad_fn], ""
    while nodes:
        names += (node := nodes.pop()).name()
        nodes += [earlier for earlier, _ in node.next_functions if earlier is not None]
    assert "Upsample" not in names and "GridSampler" not in names


def test_a_graph_of_a_resized_input_has_gradients(gpu):
    model = Classifier(cnn((1, 12, 12), 3), resize=(12, 12)).eval()
    images = torch.rand(2, 1, 8, 8)
    expected, found = (
        GraphExtractor(own, "all", rule="gradient").input_relevance(images)
        for own in (model, moved(model, gpu))
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_training_equals_the_cpus(gpu, tmp_path):
    _, images, labels = digit_model()
    examples = MemoryTable({"image": images[:200].numpy(), "label": labels[:200].numpy()})
    first = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    second = moved(first, gpu)
    for index, model in enumerate((first, second)):
        for epochs in (1, 2):  # the second call resumes
            settings = TrainingSettings(epochs=epochs, augment=["shift", "mirror"])
            train(model, examples, settings, 0, tmp_path / str(index))
    torch.testing.assert_close(second[1].weight.cpu(), first[1].weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ATTACKS)
def test_attacks_fool(gpu, name):
    model, images, labels = sample(12)
    outcome = run_attack(
        create(name, model := moved(model, gpu)), model, images, labels, levels=255
    )
    assert outcome.success.sum() >= 0.7 * outcome.source_correct.sum()


def test_a_guard_scores_as_on_the_cpu(gpu, tmp_path):
    model, images, _ = digit_model()
    digit_guard().save(tmp_path / "guard")
    found = Guard.load(tmp_path / "guard", moved(model, gpu)).scan(images[700:730].to(gpu))
    np.testing.assert_allclose(found.score, digit_guard().scan(images[700:730]).score, atol=0.1)


def test_a_scan_leaves_edges_on_the_device_and_scores_there(gpu, monkeypatch):
    model, images, labels = digit_model()
    options = {"attacks": [{"method": "fgsm", "eps": 0.2}], "evidence": {"graphs": True}}
    guard = Guard.fit(moved(model, gpu), images[:200], labels[:200], witness=None, **options)
    copied, take = set(), Resident.take
    monkeypatch.setattr(Resident, "take", lambda *call: copied.add(call[1]) or take(*call))
    assert guard.scan(torch.rand(9, *images.shape[1:])).flagged.any()
    assert copied == {"logits", "prediction", "view_logits"}


def test_a_guard_is_fitted_as_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr("secrets.token_bytes", bytes)
    model, *held_out = digit_model()
    options = {"attacks": [{"method": "fgsm", "eps": 0.2}], "detector": "stability"}
    expected, found = (
        Guard.fit(moved(model, device), *(own[:200].to(device) for own in held_out), **options)
        for device in ("cpu", gpu)
    )
    np.testing.assert_allclose(found.summary.threats.auroc, expected.summary.threats.auroc, 0.03)


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_a_guard_is_fitted_on_drawn_threats_with_a_witness(gpu):
    model, images, labels = digit_model()
    options = {"evidence": {"occlusion": True}, "eps": 0.2, "progress": False}
    guard = Guard.fit(moved(model, gpu), images[:200].to(gpu), labels[:200], **options)
    assert guard.summary.threats.auroc.mean() > 0.85
    assert device_of(guard.extractor.witness.network).type == gpu.type


def test_a_pretrained_witness_and_grad_cam_equal_the_cpus(gpu):
    images, model = torch.rand(2, 3, 16, 16), cnn((3, 16, 16), 4).eval()
    witness = Pretrained("test_vit", 32, classifies=False, downloads=False).eval()
    found = moved(witness, gpu)(images.to(gpu)), grad_cam(moved(model, gpu), images.to(gpu))
    expected = witness(images), grad_cam(model, images)
    torch.testing.assert_close([t.cpu() for t in found], list(expected), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("name", sorted(SMOOTH))
def test_the_adaptive_attack_takes_the_cpus_step(gpu, name, monkeypatch):
    # Its first candidate starts at random, and each device draws other numbers.
    monkeypatch.setattr(Trial, "_unaware", lambda self, budget, images, labels: images)
    model, images, _ = digit_model()
    copies = [
        attack(defence_of(name, 0.2, moved(model, device)), 4, eps=0.4, steps=3, targets=1)["image"]
        for device in ("cpu", gpu)
    ]
    assert not np.array_equal(copies[0], images[900:904])
    assert np.isclose(*copies, atol=1e-4).mean() > 0.9


@pytest.mark.parametrize("attacker", ["file", "queries"])
@pytest.mark.parametrize(("norm", "eps"), [("l2", 3), ("patch", 6)])
def test_every_adaptive_attacker_fools(gpu, attacker, norm, eps):
    defence = defence_of("margin", 0.2, moved(digit_model()[0], gpu))
    found = attack(defence, 4, 255, attacker=attacker, norm=norm, eps=eps, steps=5, queries=80)
    assert np.isfinite(found["adaptive_score"]).any()


def test_a_certificate_is_the_cpus(gpu, tmp_path):
    model, images, labels = digit_model()
    certified_guard().save(tmp_path / "guard")
    guard, rows = Guard.load(tmp_path / "guard", moved(model, gpu)), slice(700, 760)
    expected = certified_guard().certify(images[rows], labels[rows])
    np.testing.assert_array_equal(guard.certify(images[rows].to(gpu), labels[rows]), expected)


PLUGIN = """
import relgraph, torch

class Mirrored(relgraph.Detector):
    needs, learns_from_attacks = {"images", "model"}, False

    def measure(self, inputs, prepared):
        assert next(inputs.model.parameters()).device.type == DEVICE
        return inputs.model(torch.from_numpy(inputs.images).flip(3)).detach().numpy()
"""


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_a_detector_that_runs_the_model_does_so_on_the_gpu(gpu, tmp_path, monkeypatch):
    scores = []
    for device in (torch.device("cpu"), gpu):
        monkeypatch.chdir(Project(tmp_path / device.type).folder)
        Path("mirrored.py").write_text(f"{PLUGIN}DEVICE = {device.type!r}")
        torch.save(digit_model()[0].state_dict(), "weights.pt")
        experiment = {"name": "x", "dataset": {"path": "digits.npz", "max_held_out": 150}}
        experiment |= {"model": {"factory": "nets.py:build", "weights": "weights.pt"}}
        experiment |= {"attacks": [{"method": "fgsm", "eps": 0.2}]}
        experiment |= {"detectors": ["squeeze", "mirrored.py:Mirrored", "pytorch_ood:Entropy"]}
        experiment["detectors"] += [{"method": "witness", "model": experiment["model"]}]
        experiment["harmless"] = []
        plan = Plan(parse_config({"experiments": experiment}))
        run_in_this_process(plan, {"gpu-detectors": str(device)})
        scores.append(pd.read_csv(plan.tables.file("scores-0.csv")).score)
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_the_gpu_report_keeps_what_a_failed_or_slow_step_printed():
    steps = {
        "fails": ["-c", "print('½'); exit(1)"],
        "slow": ["-c", "import time; print('a row'); time.sleep(60)"],
        "quick": ["-c", "print('done')"],
    }
    texts, passed = zip(*sections(steps, 6), strict=True)
    assert passed == (False, False, True)
    assert "fails: failed" in texts[0] and "½" in texts[0]
    assert "slow: stopped after" in texts[1] and "a row" in texts[1]
