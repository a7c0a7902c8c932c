"""A batch's features, arranged as the learner of `fused` reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, as_tensor

from relgraph.attacks.threat import MISCLASSIFICATION
from relgraph.detectors.fused import opinion
from relgraph.detectors.fused.features import CHANGES, LEAD, LOGITS, OPINION, SUMMARY, VETO
from relgraph.detectors.fused.floor import with_floor
from relgraph.detectors.fused.stacking import Blocks, stack_inputs, stack_score
from relgraph.detectors.fused.veto import veto_scores

Features = Mapping[str, np.ndarray | Tensor]
_KINDS_OF_WIDE = {"activation": "activations", "degree": "graphs"}


@dataclass(frozen=True)
class Reading:
    blocks: Features
    witness_logits: Tensor | None
    fitted: Mapping[str, Tensor]
    """Empty while it is being fitted, when only what comes before `inputs` can be read."""

    @classmethod
    def of(cls, blocks: Features, state: Features) -> Self:
        device = as_tensor(next(iter(blocks.values()))).device
        fitted = {name: as_tensor(array).to(device) for name, array in state.items()}
        logits = opinion.probed(as_tensor(blocks[OPINION]), fitted) if OPINION in blocks else None
        return cls(blocks, logits, fitted)

    @cached_property
    def summary(self) -> Tensor:
        return torch.cat([block for _, block in self._narrow], 1)

    def block_of(self, kind: str) -> Tensor | None:
        return dict(self._narrow).get(kind)

    def wide(self) -> Blocks:
        """In the order that stored fits have."""
        for name in sorted(n for n in self.blocks if n.partition("_")[0] in _KINDS_OF_WIDE):
            yield name, as_tensor(self.blocks[name])
            if name in CHANGES:  # whose size tells as much as their direction
                yield f"{name}-size", as_tensor(self.blocks[name]).abs()

    @cached_property
    def doubts(self) -> Tensor:
        """How little the witness backs the prediction, or without one, the model's own views."""
        if self.witness_logits is None:
            return -as_tensor(self.blocks[LEAD])[:, 0]
        predicted = as_tensor(self.blocks[LOGITS])[:, : self.witness_logits.shape[1]].argmax(1)
        return -MISCLASSIFICATION.margin(self.witness_logits, predicted)

    @cached_property
    def inputs(self) -> Tensor:
        return stack_inputs(self.summary, self.wide(), self.fitted)

    @cached_property
    def columns(self) -> Tensor:
        """All that a score depends on: the `inputs`, the `doubts`, and any veto's doubts."""
        vetoes = [as_tensor(self.blocks[VETO])] if VETO in self.blocks else []
        return torch.column_stack([self.inputs, self.doubts, *vetoes])

    @property
    def kinds(self) -> list[str]:
        """The kind of evidence in each of the `columns`."""
        narrow = [kind for kind, block in self._narrow for _ in range(block.shape[1])]
        wide = [_KINDS_OF_WIDE[name.partition("_")[0]] for name, _ in self.wide()]
        doubter = narrow[0] if self.witness_logits is None else "witness"
        return [*narrow, *wide, doubter, *["robust-witness"] * (VETO in self.blocks)]

    @property
    def scores(self) -> Tensor:
        return self.score(self.columns)

    def score(self, columns: Tensor) -> Tensor:
        scores = self.learnt_scores(columns)
        return (
            scores.maximum(veto_scores(columns[:, -1], self.fitted))
            if VETO in self.blocks
            else scores
        )

    def learnt_scores(self, columns: Tensor) -> Tensor:
        count = self.inputs.shape[1]
        return with_floor(
            stack_score(columns[:, :count], self.fitted), columns[:, count], self.fitted
        )

    @cached_property
    def _narrow(self) -> list[tuple[str, Tensor]]:
        names = (name for name in self.blocks if name.startswith(SUMMARY))
        narrow = [(name.rpartition("/")[2], as_tensor(self.blocks[name])) for name in names]
        if self.witness_logits is not None:
            logits = as_tensor(self.blocks[LOGITS]).unflatten(1, (-1, self.witness_logits.shape[1]))
            narrow.append(("witness", opinion.disagreement(logits, self.witness_logits)))
        return narrow
