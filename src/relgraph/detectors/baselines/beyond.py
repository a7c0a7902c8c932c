"""BEYOND (He et al. 2024): an input beside its augmented neighbours, in a second model's eyes."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import v2

from relgraph.detectors.base import Detector, State
from relgraph.detectors.built_in import BeyondSettings
from relgraph.detectors.evidence.inputs import Batch, Examples, Inputs, Measured
from relgraph.errors import UndefinedDetectorError
from relgraph.runtime import batch_size, device_of, seeded, undisturbed
from relgraph.runtime.features import Outputs, with_features
from relgraph.runtime.precision import has_bfloat16

_TIE_BREAK = 1e-4
_NEIGHBOURS_FOR_A_GRADIENT = 4


class Beyond(BeyondSettings, Detector):
    """Rejects where few neighbours get the predicted class, or where their features stray.

    The score is the higher of those two signs, in standard deviations of clean images.
    """

    @undisturbed()
    def measure(self, inputs: Inputs, prepared: State) -> Tensor:
        witness, parts = inputs.witness, []
        size, device = batch_size(witness, inputs.images.shape[1:]), device_of(witness)
        given = (torch.tensor(values).split(size) for values in (inputs.images, inputs.logits))
        for images, logits in zip(*given, strict=True):
            images, predicted = images.to(device), logits.argmax(1, keepdim=True).to(device)
            features, signs = _outputs(witness, images).features, []
            for neighbour in (
                _outputs(witness, x) for x in self._neighbours(images, range(self.neighbours))
            ):
                disagrees = neighbour.logits.argmax(1, keepdim=True) != predicted
                # So many mistakes of the model have no agreeing neighbour that ties need an order.
                doubt = -neighbour.logits.log_softmax(1).gather(1, predicted)
                strays = -torch.cosine_similarity(features, neighbour.features)[:, None]
                signs.append(torch.cat([disagrees + _TIE_BREAK * doubt, strays], 1))
            parts.append(torch.stack(signs).cpu().double().mean(0))
        return torch.cat(parts)

    def fit(self, examples: Examples, seed: int) -> State:
        # The model's mistakes disagree as attacks do, and would drown that sign in their spread.
        if len(usual := examples.features[examples.labels == examples.predictions]) < 2:
            raise UndefinedDetectorError("too few clean images are classified correctly")
        return {"mean": usual.mean(0), "spread": usual.std(0) + 1e-6}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return np.asarray(((measured.features - fitted["mean"]) / fitted["spread"]).max(1))

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        """On a few of the neighbours. A doubt stands in for a disagreement."""
        witness, predicted = inputs.witness, inputs.logits.argmax(1)
        features, signs = _outputs(witness, inputs.images).features, []
        chosen = torch.randperm(self.neighbours)[:_NEIGHBOURS_FOR_A_GRADIENT].tolist()
        for neighbour in (_outputs(witness, x) for x in self._neighbours(inputs.images, chosen)):
            doubts = functional.cross_entropy(neighbour.logits, predicted, reduction="none")
            signs.append(
                torch.stack([doubts, -torch.cosine_similarity(features, neighbour.features)], 1)
            )
        mean, spread = (features.new_tensor(fitted[name]) for name in ("mean", "spread"))
        return ((torch.stack(signs).mean(0) - mean) / spread).logsumexp(1)

    def _neighbours(self, images: Tensor, indices: Iterable[int]) -> Iterator[Tensor]:
        """Every input gets the same draws, so that its score does not depend on its batch."""
        steps = [v2.RandomResizedCrop(images.shape[2:], (0.7, 1))]
        steps += [v2.ColorJitter(0.4, 0.4, 0.4, 0.1)] if images.shape[1] in (1, 3) else []
        for index in indices:
            with seeded(index):
                neighbour = v2.Compose(steps)(images)
            yield neighbour


def _outputs(witness: nn.Module, images: Tensor) -> Outputs:
    # Rounding is small beside what the augmentations do, and this is nearly all of the cost.
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(images)):
        return with_features(witness, images)
