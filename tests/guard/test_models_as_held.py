"""A model works as its user holds it, and is left as it was."""

import copy
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import timm
import torch
from torch import nn

from relgraph import GraphExtractor, Guard
from tests.stages import digit_model, quick_guard

MODEL, IMAGES, _ = digit_model()
FRESH = IMAGES[700:760]


def with_statistics():
    """In training mode, where it would drop values and update its BatchNorm."""
    return nn.Sequential(nn.BatchNorm2d(1, eps=1e-9), nn.Dropout(), copy.deepcopy(MODEL)).train()


@cache
def plain_scores():
    return quick_guard(with_statistics().eval()).scan(FRESH).score


def compiled_in_place(model):
    model.compile()
    return model


def with_a_compiled_layer(model):
    model[2] = torch.compile(model[2])
    return model


def with_a_compiled_forward(model):
    model.forward = torch.compile(model.forward)
    return model


def with_its_own_forward(model):
    original = model.forward
    model.forward = lambda images: original(images)
    return model


def with_a_layers_own_forward(model):
    with_its_own_forward(model[0])
    return model


class Listed(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.registered, self.layers = model, list(model)

    def forward(self, images):
        for layer in self.layers:
            images = layer(images)
        return images


class InPlace(nn.Sequential):
    def forward(self, images):
        return super().forward(images.mul_(2) / 2)


class MergesOnEval(nn.Sequential):
    def train(self, mode=True):
        if not mode:
            self[0].weight.data += 1
        return super().train(mode)


@pytest.mark.parametrize(
    "hold",
    [
        compiled_in_place,
        torch.compile,
        with_a_compiled_layer,
        with_a_compiled_forward,
        with_its_own_forward,
        with_a_layers_own_forward,
        nn.DataParallel,
        nn.Module.double,
        Listed,
        lambda model: InPlace(*model),
        lambda model: MergesOnEval(*model),
    ],
)
def test_any_way_to_hold_a_model_gives_the_same_guard_and_changes_nothing(hold, tmp_path):
    model = hold(with_statistics())
    before = copy.deepcopy(model.state_dict())
    quick_guard(model).save(tmp_path / "guard")
    scores = Guard.load(tmp_path / "guard", model).scan(FRESH).score
    np.testing.assert_allclose(scores, plain_scores(), atol=1e-3)
    GraphExtractor(model)(FRESH)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in model.modules())


def test_a_cache_of_evaluation_mode_is_not_left_in_a_model_that_trains():
    model = timm.create_model("levit_128s", distilled=False)
    GraphExtractor(model)(torch.rand(1, 3, 224, 224))
    caches = [
        own.attention_bias_cache for own in model.modules() if hasattr(own, "attention_biases")
    ]
    assert caches and not any(caches)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_of_short_floats_is_guarded_in_float32(dtype, tmp_path):
    model = copy.deepcopy(MODEL).to(dtype)
    quick_guard(model, attacks=["deepfool"]).save(tmp_path / "guard")
    expected = quick_guard(copy.deepcopy(model).float(), attacks=["deepfool"]).scan(FRESH)
    assert Guard.load(tmp_path / "guard", model).scan(FRESH).equals(expected)
    assert model[0].weight.dtype == dtype


def test_threads_never_run_a_switched_model_in_training_mode():
    model = with_its_own_forward(with_statistics())
    model[0].register_forward_pre_hook(lambda *_: time.sleep(random.random() / 1000))
    guard = quick_guard(model)
    with ThreadPoolExecutor(4) as pool:
        scores = [verdicts.score[0] for verdicts in pool.map(guard.scan, FRESH)]
    np.testing.assert_allclose(scores, plain_scores(), atol=2e-3)
    assert model[0].training and not model[0].num_batches_tracked


def test_a_forward_under_autocast_as_accelerate_leaves_it():
    model = with_statistics()
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    verdicts = quick_guard(model).scan(FRESH)
    assert (verdicts.prediction == MODEL(FRESH).argmax(1).numpy()).mean() > 0.95
    assert model.training and not model[0].num_batches_tracked


@pytest.mark.parametrize(
    "context", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu", torch.bfloat16)]
)
def test_the_callers_context_changes_no_score(context, tmp_path):
    with context():
        model = with_statistics()
        quick_guard(model, IMAGES[:250] * 1, digit_model()[2][:250] * 1).save(tmp_path / "guard")
        scores = Guard.load(tmp_path / "guard", model).scan(FRESH * 1).score
    np.testing.assert_array_equal(scores, plain_scores())


FLAGS = """
import torch
from unittest import mock
from relgraph.runtime import exact_float32
backends = torch.backends

def flags():
    found = []
    for name in NAMES:
        try:
            found.append(eval(name))
        except RuntimeError:
            found.append("raises")
    return found

NEWER = [f"backends.{own}.fp32_precision" for own in
         ("cuda.matmul", "mkldnn.matmul", "mkldnn.conv", "cudnn.conv", "cudnn.rnn")]
NAMES = [*NEWER, "backends.cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32",
         "torch.get_float32_matmul_precision()"]

def check(has_gpu):
    before = flags()
    with mock.patch("torch.cuda.is_initialized", lambda: has_gpu), exact_float32():
        inside = flags()
    assert flags() == before, (before, flags())
    assert not {"tf32", "bf16"} & set(inside[: 5 if has_gpu else 3]), inside
    assert "raises" in before or "raises" not in inside, inside

def inherited():
    backends.fp32_precision = "ieee"
    found, backends.fp32_precision = flags(), "none"
    return found

expected = inherited()
check(False)
assert inherited() == expected
for change in ("backends.fp32_precision = 'tf32'", "backends.fp32_precision = 'none'",
               "backends.cuda.matmul.allow_tf32 = True",
               "torch.set_float32_matmul_precision('medium')"):
    exec(change)
    check(False), check(True)
"""


def test_torchs_flags_stay_readable_and_are_left_as_they_were():
    subprocess.run([sys.executable, "-c", FLAGS], check=True)


def test_a_guard_scans_where_numba_can_write_no_cache(tmp_path):
    quick_guard().save(tmp_path / "guard")
    torch.save(MODEL, tmp_path / "model.pt")
    program = """
import numba.core.caching, torch
numba.core.caching.CacheImpl._locator_classes = []  # as when no folder is writable
from relgraph import Guard
guard = Guard.load("guard", torch.load("model.pt", weights_only=False))
print(len(guard.scan(torch.rand(3, 1, 8, 8))))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert printed == b"3\n"
