"""One attacker on a batch, beside an attack that knows nothing of the detector."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from relgraph.adaptive.budget import Budget
from relgraph.adaptive.defence import Defence
from relgraph.adaptive.descent import Descent
from relgraph.adaptive.queries import ask
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.checked import images_and_labels, judge
from relgraph.attacks.engine.gradients import look
from relgraph.attacks.engine.losses import Aim
from relgraph.attacks.engine.search import Schedule, Search
from relgraph.attacks.gradient_checks import refuse_masked_gradients
from relgraph.attacks.grid import levels_of, rounded_at_length
from relgraph.attacks.threat import Norm
from relgraph.runtime import device_of, predict_logits, seeded, undisturbed
from relgraph.storage.tables import Table
from relgraph.storage.tensors import Arrays

_MOST_OTHERS = 200


@dataclass(frozen=True)
class Trial:
    defence: Defence
    settings: AdaptiveSettings
    """Of one attacker, at one ε."""
    levels: int | None
    others: Table
    """Clean images that the attacker owns."""
    own_defence: Defence | None = None
    """That which the attacker with the `source` has fitted."""

    def batch_size(self, shape: tuple[int, ...]) -> int:
        """Every view's activations are held until the backward pass."""
        extractor = self.defence.extractor
        if self.settings.attacker == ["queries"]:
            return extractor.batch_size(shape)
        size = extractor.batch_size(shape) // (1 + len(extractor.views))
        witnesses = [extractor.witness.batch_size(shape)] if extractor.witness else []
        return max(1, min([size, *witnesses]))

    @undisturbed()
    def __call__(self, sources: Table, seed: tuple[int, ...]) -> Arrays:
        """The copies, and for them and the unaware ones the scores, infinite where they fail."""
        model, (images, labels) = self.defence.extractor.model, images_and_labels(sources)
        images = images.clamp(0, 1)  # which a transform's resizing may overshoot
        budget = Budget.of(
            self.settings, images.shape[2:], self.levels and levels_of(images, self.levels)
        )
        correct = predict_logits(model, images, len(images)).argmax(1) == labels
        aware, unaware = images.clone(), images.clone()
        if correct.any():
            chosen = images[correct].to(device_of(model)), labels[correct].to(device_of(model))
            with seeded(*seed), torch.enable_grad():
                unaware[correct] = (plain := self._unaware(budget, *chosen)).cpu()
                aware[correct] = self._aware(budget, *chosen, plain, seed).cpu()
        columns = {"image": aware.numpy(), "source_correct": correct.numpy()}
        for name, copies in (("adaptive", aware), ("unaware", unaware)):
            fooled = judge(
                budget.threat, model, images, copies, labels, f"the {name} attack"
            ).success
            scores = self.defence.scores_if_wrong(copies, labels).where(fooled, torch.inf)
            columns[f"{name}_score"] = scores.numpy()
        return columns

    def _aware(
        self, budget: Budget, images: Tensor, labels: Tensor, unaware: Tensor, seed: tuple[int, ...]
    ) -> Tensor:
        settings, rng = self.settings, np.random.default_rng(seed)
        rows = np.sort(rng.permutation(len(self.others))[:_MOST_OTHERS])
        others = torch.from_numpy(self.others.take("image", rows)).clamp(0, 1).to(images)
        if settings.attacker == ["queries"]:
            return ask(self.defence, budget, images, labels, others, settings.queries)
        known, transfers = self.own_defence or self.defence, self.own_defence is not None
        return Descent(known, budget, settings, rng, others, transfers).run(images, labels, unaware)

    def _unaware(self, budget: Budget, images: Tensor, labels: Tensor) -> Tensor:
        """PGD with the same budget and steps."""
        model, threat, steps = self.defence.extractor.model, budget.threat, self.settings.steps
        refuse_masked_gradients(model, images, labels, True)
        aim = Aim.of(threat, labels)
        region = budget.region(images, look(model, images, aim).direction, random_start=True)
        schedule = Schedule.of(images, steps, 2.5 * min(budget.size, 3 * budget.stride) / steps)
        copies = Search(region, aim, schedule, levels=threat.levels).run(model)
        if threat.norm is Norm.L2 and threat.levels:
            limits = images.new_full((len(images),), budget.size)
            return rounded_at_length(images, copies - images, limits, threat.levels)
        return copies
