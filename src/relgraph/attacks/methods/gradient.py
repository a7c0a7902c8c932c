"""The attacks that are no more than settings of the engine."""

from abc import abstractmethod

from torch import Tensor, nn

from relgraph.attacks import built_in
from relgraph.attacks.engine.losses import Aim
from relgraph.attacks.engine.regions import Ball, Box, FewPixels, Region, Smooth
from relgraph.attacks.engine.search import Schedule, Search
from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.attacks.methods.base import BuiltInAttack
from relgraph.attacks.threat import Threat


class Fgsm(built_in.FgsmSettings, BuiltInAttack):
    """One step of size ε along the gradient's sign (Goodfellow et al. 2015)."""

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        region, schedule = Box.around(images, self.eps, False), Schedule.of(images, 1, self.eps)
        return Search(region, Aim.of(threat, classes), schedule, levels=threat.levels).run(model)


class Searching(built_in.SearchSettings, BuiltInAttack):
    @abstractmethod
    def region(self, images: Tensor) -> Region: ...

    @abstractmethod
    def schedule(self, images: Tensor) -> Schedule: ...

    def aim(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Aim:
        return Aim.of(threat, classes)

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        changes, draws = None, 0
        if isinstance(self, built_in.Transforming) and self.transformations:
            changes, draws = RandomChanges.of(self.transformations, images), self.draws
        parts = self.region(images), self.aim(model, images, classes, threat), self.schedule(images)
        # bfloat16 has eight bits, and would not see a change on a finer grid.
        allows_bfloat16 = self.precision == "auto" and 0 < (threat.levels or 0) <= 255
        return Search(*parts, changes, draws, threat.levels, allows_bfloat16).run(model)

    def crossing_step(self, eps: float) -> float:
        """Madry et al.'s default crosses the ball from any start."""
        return self.step_size or 2.5 * eps / self.steps


class _Projected(Searching, built_in.Stoppable):
    eps: float

    def schedule(self, images: Tensor) -> Schedule:
        size = self.crossing_step(self.eps)
        return Schedule.of(images, self.steps, size, confidence=self.confidence)


class Bim(built_in.BimSettings, _Projected):
    """Repeated FGSM from the image itself (Kurakin et al. 2017)."""

    def region(self, images: Tensor) -> Region:
        return Box.around(images, self.eps, random_start=False)


class Pgd(built_in.PgdSettings, _Projected):
    """Repeated FGSM from a random start (Madry et al. 2018)."""

    def region(self, images: Tensor) -> Region:
        return Box.around(images, self.eps, random_start=True)


class PgdL2(built_in.PgdL2Settings, _Projected):
    """PGD with normalised steps in an L2 ball."""

    def region(self, images: Tensor) -> Region:
        return Ball.around(images, self.eps, random_start=True)


class LowFrequency(built_in.LowFrequencySettings, _Projected):
    """PGD on a change without fine detail (Guo et al. 2019), which smoothing leaves in place."""

    def region(self, images: Tensor) -> Region:
        return Smooth.around(images, self.eps, self.scale)

    def schedule(self, images: Tensor) -> Schedule:
        size = self.step_size or 2 * self.crossing_step(self.eps)
        return Schedule.of(images, self.steps, size, decay=0.8, confidence=self.confidence)


class Eot(built_in.EotSettings, Searching):
    """PGD on the expectation over transformations (Athalye et al. 2018)."""

    def region(self, images: Tensor) -> Region:
        return Box.around(images, self.eps, random_start=True)

    def schedule(self, images: Tensor) -> Schedule:
        size = self.step_size or 2 * self.crossing_step(self.eps)
        return Schedule.of(images, self.steps, size, 0.8, 0.75, self.confidence)


class Sparse(built_in.SparseSettings, Searching):
    """A few pixels, each in any colour."""

    def region(self, images: Tensor) -> Region:
        return FewPixels.around(images, self.eps)

    def schedule(self, images: Tensor) -> Schedule:
        return Schedule.of(images, self.steps, self.step_size or 0.25, confidence=self.confidence)
