import sys
from functools import cache
from unittest.mock import Mock

import pytest
import torch
from hypothesis import HealthCheck, settings

from relgraph import GraphExtractor
from relgraph.pipeline import imports
from tests.simulated_gpu import simulated_gpu

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def library_parsed_once():
    """Each new project folder would parse it again, which takes a second."""
    parse, once = imports.parse_module, cache(imports.parse_module)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            imports,
            "parse_module",
            lambda path: (once if path.is_relative_to(imports.LIBRARY) else parse)(path),
        )
        yield


@pytest.fixture(params=["simulated", "cuda"])
def gpu(request, monkeypatch):
    if request.param == "simulated":
        # The fused kernel of AdamW asks for a device that it knows.
        monkeypatch.setattr(
            sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", Mock()
        )
        with simulated_gpu() as device:
            yield device
    elif torch.cuda.is_available():
        yield torch.device("cuda")
    else:
        pytest.skip("there is no GPU")


@pytest.fixture(params=["kernels", "torch", "torch in blocks"])
def either_path(request, monkeypatch):
    """Graphs of a model on the CPU, by its own kernels and then by the code that a GPU runs."""
    if request.param == "torch in blocks":
        monkeypatch.setattr("relgraph.graphs.selection.device.selector._FEW_EDGES", 0)
    if request.param != "kernels":
        monkeypatch.setattr(GraphExtractor, "device", torch.device("cpu"))
