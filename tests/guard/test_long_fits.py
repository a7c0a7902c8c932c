"""A fit's estimate, its time budget, resuming it, and its memory."""

import itertools
import os
import re
import stat
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from relgraph import Guard
from relgraph.guard.fitting import Fitting
from relgraph.guard.inputs import sample
from relgraph.guard.inputs.given import Given
from tests.memory import peak_growth
from tests.stages import QUICK, digit_model

MODEL, IMAGES, LABELS = digit_model()
OPTIONS = QUICK | {"attacks": None, "eps": 0.2}


@pytest.fixture
def measured(monkeypatch, tmp_path):
    """Counts the batches that are measured, and presses Ctrl-C at `measured["stop"]`."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    state, measure = {"count": 0, "stop": -1}, Fitting._measure

    def counting(self, inputs):
        state["count"] += 1
        if state["count"] == state["stop"]:
            raise KeyboardInterrupt
        return measure(self, inputs)

    monkeypatch.setattr(Fitting, "_measure", counting)
    return state


def fit(measured, stop=-1, count=400, model=MODEL, **options):
    measured |= {"count": 0, "stop": stop}
    return Guard.fit(model, IMAGES[:count], LABELS[:count], **OPTIONS | options)


def test_the_same_call_resumes_after_ctrl_c_to_the_same_guard(measured, tmp_path, monkeypatch):
    keys = itertools.chain([bytes(32)] * 2, itertools.repeat(b"k" * 32))
    monkeypatch.setattr(
        "relgraph.guard.guard.secrets", type("", (), {"token_bytes": lambda _: next(keys)})
    )
    whole, n_batches = fit(measured), measured["count"]
    with pytest.raises(KeyboardInterrupt):
        fit(measured, stop=9)
    (left,) = tmp_path.rglob("*.safetensors")
    assert stat.S_IMODE(left.stat().st_mode) == 0o600
    resumed = fit(measured)
    # Two of the eight were only timed.
    assert measured["count"] == n_batches - 6 and not left.exists()
    assert resumed.scan(IMAGES).equals(whole.scan(IMAGES))


@pytest.mark.parametrize("change", [{"seed": 1}, {"eps": 0.1}, {"count": 401}, {"resume": False}])
def test_another_fit_takes_none_of_its_steps(measured, change):
    fit(measured, **change)
    n_batches = measured["count"]
    with pytest.raises(KeyboardInterrupt):
        fit(measured, stop=9)
    fit(measured, **change)
    assert measured["count"] == n_batches


def test_a_damaged_checkpoint_is_passed_over(measured, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(measured, stop=9, resume=tmp_path / "mine")
    (left,) = (tmp_path / "mine").iterdir()
    (own := left.with_name("unfinished-model.safetensors")).touch()
    os.utime(own, (0, 0))
    left.write_bytes(left.read_bytes()[:-9])
    assert fit(measured, resume=tmp_path / "mine").summary.false_alarms < 0.2 and not left.exists()
    assert own.exists()


def test_a_time_budget_takes_fewer_images_and_still_calibrates(measured, monkeypatch, capsys):
    monkeypatch.setattr("time.monotonic", lambda: 100.0 * measured["count"])
    guard = fit(measured, count=1000, time_budget=1500, progress=True)
    printed = capsys.readouterr()
    assert re.match(r"Fitting the guard, which takes about \d+ (seconds|minutes)", printed.err)
    assert 25 < int(re.match(r"There was time for (\d+)%", printed.out)[1]) < 60
    assert measured["count"] <= 16 and len(guard.detector.calibration) < 100
    with pytest.warns(UserWarning, match="`time_budget` was too short"):
        assert fit(measured, count=1000, time_budget=1).scan(IMAGES).flagged.any()


def test_a_large_sample_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_BYTES_IN_MEMORY", 1 << 20)
    loader = ((torch.rand(8, 3, 224, 224), torch.zeros(8)) for _ in range(80))
    with ExitStack() as stack:
        drawn, peak = peak_growth(
            lambda: sample.Sample(Given(loader, None).batches(None), 600, 0, stack)
        )
        assert len(drawn) == 600 and 0.49 < drawn.as_given(np.array([599])).mean() < 0.51
    assert peak < 120e6  # of 360 MB
