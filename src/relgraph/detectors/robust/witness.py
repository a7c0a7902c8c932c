"""A robust witness: its opinion, the worst that an attack can make of it, and how it is stored."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor, nn

from relgraph.attacks.threat import ROUNDING, log_odds
from relgraph.detectors.robust.bounds import lead_bounds
from relgraph.detectors.robust.networks import network_for
from relgraph.detectors.witness.networks import BatchedNetwork
from relgraph.models.training import load_state_arrays, state_arrays
from relgraph.runtime import device_of, seeded, undisturbed
from relgraph.settings import Json
from relgraph.storage.tensors import Arrays

# Covers the odds' way from float64 to a float32 score, a hundred times over.
_SLACK = 1e-4


@dataclass(frozen=True)
class RobustWitness(BatchedNetwork):
    kind: Literal["certified", "adversarial", "given"]
    eps: float
    layout: Json
    """`n_classes`, the `sides` that it sees, whether it is `for_photos`, and if so `is_new`."""
    name: str = ""
    """Of a given module, or of the published weights that it started from."""

    def __call__(self, images: Tensor) -> Tensor:
        """Logits of the guarded model's classes, of which the highest is 0."""
        if self.kind == "certified":  # whose proof covers [0, 1], which a resize may overshoot
            images = images.clamp(0, 1)
        batches = self._taken(images).split(self.batch_size(images.shape[1:]))
        logits = torch.cat([self.network(batch) for batch in batches])
        return (logits - logits.amax(1, keepdim=True).detach()).float().to(images.device)

    @undisturbed()
    def least_odds(self, images: Tensor, labels: Tensor, eps: float | Tensor) -> Tensor:
        """The label's least log-odds within ε, as a certified one can prove them."""
        images, labels = self._taken(images), labels.to(device_of(self.network)).long()
        reach = torch.as_tensor(eps).to(images).reshape(-1, 1, 1, 1)
        assert self.kind == "certified" and isinstance(self.network, nn.Sequential)
        reach = reach * (1 + ROUNDING) + ROUNDING
        bounds = lead_bounds(
            self.network, (images - reach).clamp(0, 1), (images + reach).clamp(0, 1), labels
        )
        odds = log_odds(-bounds, labels)
        return (odds - _SLACK * (1 + odds.abs())).float().cpu()

    def batch_size(self, shape: Sequence[int]) -> int:
        if self.layout.get("for_photos", True):
            return super().batch_size(shape)
        return max(1, (1 << 20) // math.prod(shape))

    def _taken(self, images: Tensor) -> Tensor:
        """In float64, no device's way of convolving rounds enough to matter to a proof."""
        if self.kind != "certified":
            return images.to(device_of(self.network))
        self.network.double()  # each time, since `float` on a guard's module reaches it
        return images.to(device_of(self.network), torch.float64)

    def ready(self, device: torch.device) -> Self:
        if self.kind == "certified":
            device = torch.device("cpu") if device.type == "mps" else device  # which has no float64
            self.network.double()
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.eval().requires_grad_(False)
        return self

    def __str__(self) -> str:
        if self.kind == "given":
            return f"the given {self.name}"
        how = "with interval bounds" if self.kind == "certified" else "against attacks"
        return f"{self.name or 'a new network'}, trained {how} for ε = {self.eps:.3g}"

    def stored(self) -> tuple[Json, Arrays]:
        """A user's own module is theirs to keep."""
        fields = {name: getattr(self, name) for name in ("kind", "eps", "layout", "name")}
        # It was trained in float32, so nothing is lost.
        return fields, {} if self.kind == "given" else state_arrays(deepcopy(self.network).float())

    @classmethod
    def restore(
        cls, fields: Json, arrays: Arrays, shape: Sequence[int], device: torch.device
    ) -> Self:
        with seeded(0):  # which only spares the caller's random state
            network = network_for(shape, fields["layout"])
        load_state_arrays(network, arrays)
        return cls(network, **fields).ready(device)
