"""What a job asks for: a GPU, and rough upper estimates of its memory and time."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

from relgraph.data.sources.base import Census
from relgraph.detectors.settings import FIT_BYTES
from relgraph.models.settings import ModelSettings

_PYTHON_MB, _TORCH_MB = 1000, 3000
_SECONDS_PER_VALUE = 1e-6  # of a forward pass: 0.15 s for a ResNet-50 at 224 pixels
_UNKNOWN_MODEL_MB = 600
_PASSES_PER_GRAPH = 12


@dataclass(frozen=True)
class Resources:
    """An estimate for one job on one CPU core."""

    megabytes: float
    seconds: float


@dataclass(frozen=True)
class Estimates:
    census: Census
    settings: ModelSettings

    def dataset(self, uses_torch: bool) -> Resources:
        n_images = (self.census.n_train or 0) + self.census.n_rest
        megabytes = _TORCH_MB + self._model_mb if uses_torch else _PYTHON_MB
        return Resources(megabytes + n_images / 1000, n_images * (0.02 + 1e-7 * self._values))

    def training(self, n_train: int) -> Resources:
        settings, passes = self.settings, 0
        if settings.trains:
            is_frozen = settings.head is not None and not settings.finetune
            passes = 1 + settings.train.epochs // 4 if is_frozen else 3 * settings.train.epochs
            passes *= 1 + (settings.train.adversarial.steps if settings.train.adversarial else 0)
            n_train = min(n_train, settings.train.max_images or n_train)
        batch_mb = settings.train.batch_size * self._values / 1000 if passes else 0
        base = self.passes(n_train * passes + 2000)
        return Resources(base.megabytes + batch_mb, base.seconds)

    def passes(self, count: float) -> Resources:
        """A job that streams `count` forward passes."""
        megabytes = _TORCH_MB + 6 * self._model_mb + self._values / 200
        return Resources(megabytes, count * self._values * _SECONDS_PER_VALUE)

    def graphs(self, count: float) -> Resources:
        return self.passes(count * _PASSES_PER_GRAPH)

    def detector(self, n_inputs: int, n_fits: int, passes: float) -> Resources:
        features_mb = min(FIT_BYTES / 1e6, n_inputs * (self._model_mb / 1000 + 0.01))
        base = self.passes(passes) if passes else Resources(_PYTHON_MB, 0)
        megabytes = base.megabytes + 6 * features_mb + 2 * self._model_mb
        return Resources(megabytes, base.seconds + n_fits * features_mb + n_inputs / 100)

    @property
    def _values(self) -> int:
        is_published = self.settings.timm or self.settings.huggingface
        side = self.settings.resize or ((224, 224) if is_published else None)
        return 3 * side[0] * side[1] if side else self.census.values_per_image

    @property
    def _model_mb(self) -> float:
        if self.settings.weights is not None:
            return self.settings.weights.stat().st_size / 1e6
        return 10 + self._values / 400 if self.settings.name else _UNKNOWN_MODEL_MB


@cache
def workstation_has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return listed.stdout.startswith("GPU")


def gpus_to_request(device: str, on_cluster: bool) -> int:
    """On a cluster the profile alone can lower the request."""
    return int(on_cluster or device == "cuda" or (device == "auto" and workstation_has_gpu()))
