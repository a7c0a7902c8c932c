"""A second model's opinion of the first one's prediction."""

import numpy as np
from torch import Tensor

from relgraph.detectors.base import Detector, State
from relgraph.detectors.built_in import WitnessSettings
from relgraph.detectors.evidence.inputs import Batch, Inputs
from relgraph.runtime import batch_size, predict_logits


class Witness(WitnessSettings, Detector):
    """Minus the log-probability that the witness gives to the predicted class."""

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        size = batch_size(inputs.witness, inputs.images.shape[1:])
        doubts = -predict_logits(inputs.witness, inputs.images, size).double().log_softmax(1)
        return np.take_along_axis(doubts.numpy(), inputs.logits.argmax(1)[:, None], 1)

    def smooth_measure(self, inputs: Batch[Tensor], prepared: State) -> Tensor:
        beliefs: Tensor = inputs.witness(inputs.images).log_softmax(1)
        return -beliefs.gather(1, inputs.logits.argmax(1, keepdim=True))
