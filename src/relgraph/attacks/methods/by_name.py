"""Any attack of torchattacks, as a class of this module with the same name and parameters."""

import inspect
from functools import cache
from typing import Any, ClassVar, Literal, Self, cast

import torch
import torchattacks
from pydantic import create_model, model_validator
from torch import Tensor, nn

from relgraph.attacks import built_in
from relgraph.attacks.base import AttackSettings
from relgraph.attacks.methods.adapters import TorchattacksModel, draw_seed
from relgraph.attacks.methods.base import BuiltInAttack
from relgraph.attacks.threat import Norm, Threat
from relgraph.errors import InputError, unknown
from relgraph.settings import Count, NonNegative, Positive

# These two take other attacks or a training set, which a config cannot give.
_NAMES = {n for n in torchattacks.__all__ if n not in ("MultiAttack", "LGV", "__version__")}
_SUPPLIED = {"model", "seed", "verbose", "n_classes"}
_CALLED_EPS = {"max_epsilon", "pixels"}
_NORMS = {"PGDL2": Norm.L2, "PGDRSL2": Norm.L2, "OnePixel": Norm.L0}
_FAMILIES = {
    **dict.fromkeys(("Square", "SPSA"), built_in.SCORE_BASED),
    **dict.fromkeys(("OnePixel", "Pixle", "JSMA", "SparseFool"), built_in.SPARSE),
    **dict.fromkeys(("GN", "VANILA"), "random"),
}
_WITHOUT_GRADIENTS = {"Square", "SPSA", "OnePixel", "Pixle", "GN", "VANILA"}
_MOST_CLASSES = 10


class _Named(BuiltInAttack):
    algorithm: ClassVar[type]

    @model_validator(mode="after")
    def _has_a_possible_budget(self) -> Self:
        if (threat := built_in.threat_of(self)).norm is Norm.LINF and threat.eps:
            built_in.LinfSettings(eps=threat.eps)
        return self

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        model = TorchattacksModel(model)
        with torch.no_grad():
            n_classes = model(images[:1]).shape[1]
        values = self.model_dump() | {"seed": draw_seed(), "model": model}
        values["n_classes"] = min(n_classes, _MOST_CLASSES)
        values |= dict.fromkeys(_CALLED_EPS, values.get("eps"))
        taken = inspect.signature(self.algorithm).parameters
        try:
            attack = self.algorithm(**{name: values[name] for name in taken if name in values})
            attack.set_device(images.device)
            if threat.is_targeted:
                attack.set_mode_targeted_by_label(quiet=True)
            elif self.algorithm is torchattacks.JSMA:  # whose own choice assumes ten classes
                attack.set_mode_targeted_by_function(lambda _, y: (y + 1) % n_classes, quiet=True)
            # EAD returns a point of its momentum, which may lie outside the range.
            return cast(Tensor, attack(images.clone(), classes)).clamp(0, 1)
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            raise InputError(
                f"torchattacks' {self.algorithm.__name__} fails with these settings, on images of "
                f"shape {tuple(images.shape[1:])} and this model: {error}"
            ) from error


def __getattr__(name: str) -> type[_Named]:
    if name.startswith("_"):
        raise AttributeError(name)
    if name not in _NAMES:
        spelled = {known.lower(): known for known in _NAMES}.get(name.lower())
        hint = f"write it as {spelled}" if spelled else unknown("attack", name.upper(), _NAMES)
        raise InputError(f"torchattacks has no {name!r}: {hint}")
    return _wrap(name)


@cache
def _wrap(name: str) -> type[_Named]:
    algorithm = getattr(torchattacks, name)
    parameters = inspect.signature(algorithm).parameters.values()
    fields: dict[str, Any] = {
        "eps" if p.name in _CALLED_EPS else p.name: (_type_of(p), p.default)
        for p in parameters
        if p.name not in _SUPPLIED
    }
    bases: list[type[AttackSettings]] = [_Named]
    if "targeted" in algorithm(nn.Linear(1, 1)).supported_mode:
        bases.append(built_in.Targetable)
    if not fields.keys() & {"restarts", "n_restarts"}:
        bases.append(built_in.Restartable)
    namespace = {"__module__": __name__, "algorithm": algorithm}
    namespace |= {"family": _FAMILIES.get(name, built_in.GRADIENT)}
    namespace |= {"follows_gradients": name not in _WITHOUT_GRADIENTS}
    namespace |= {"norm": _NORMS.get(name, Norm.LINF)}
    return create_model(name, __base__=type(name, tuple(bases), namespace), **fields)


def _type_of(parameter: inspect.Parameter) -> object:
    default = parameter.default
    if parameter.name == "norm":
        return Literal["Linf", "L2"]
    if parameter.name in ("eps", "max_epsilon"):
        return Positive
    if isinstance(default, float) or parameter.name in ("c", "kappa", "lam", "scale", "nsig"):
        return NonNegative
    return Count if type(default) is int else type(default)
