"""The model stage with adversarial training. Only these models depend on the attacks' code."""

from torch import Tensor, nn

from relgraph.attacks.methods.gradient import Pgd
from relgraph.models.settings import AdversarialTraining
from relgraph.models.training import cross_entropy
from relgraph.pipeline.stages.model import prepare_model
from relgraph.pipeline.stages.parameters import PrepareModel
from relgraph.pipeline.stages.task import Task
from relgraph.runtime.borrowing import for_evaluation

_RAMP = 1 / 3  # with the whole ε from the start, small networks learn a constant


def train_robust_model(task: Task[PrepareModel]) -> None:
    settings = AdversarialTraining(**task.parameters.model["train"]["adversarial"])

    def objective(model: nn.Module, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        attack = Pgd(eps=settings.eps * min(1, progress / _RAMP), steps=settings.steps)
        copies = attack.perturb(for_evaluation(model), images, labels)
        return cross_entropy(model, copies, labels, progress)

    prepare_model(task, objective)
