"""The attacks and detectors of a config: a name, a method, and that method's parameters."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, ClassVar, Protocol, Self, TypeVar, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from relgraph import plugins
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.base import AttackSettings
from relgraph.attacks.built_in import ATTACKS, ExternalSettings, TransferSettings, threat_of
from relgraph.detectors.built_in import DETECTORS
from relgraph.detectors.settings import NEEDS, DetectorSettings
from relgraph.errors import InputError, unknown
from relgraph.models.settings import ModelSettings
from relgraph.plugins import BuiltIn
from relgraph.settings import Count, ExistingPath, Json, Settings, as_list, portable

_RESERVED = ("clean", "calibration", "worst-case", "experiment", "detector")
_MOST_BUDGETS = 50


def _is_a_folder_name(name: str) -> str:
    name = portable(name)
    unmarked = "".join(c for c in name if not unicodedata.category(c).startswith("M"))
    if not re.fullmatch(r"\w[\w.+-]{0,79}", unmarked):
        raise ValueError(f"{name!r} names a folder: use up to 80 letters, digits and . _ + -")
    return name


def _name_alone(given: object) -> object:
    return {"name": given} if isinstance(given, str) else given


NAME_ALONE = BeforeValidator(_name_alone)
Name = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_is_a_folder_name)]


class _HasAName(Protocol):
    @property
    def name(self) -> str: ...


Named = TypeVar("Named", bound=_HasAName)


class _SecondModel(Settings):
    model: Annotated[ModelSettings, NAME_ALONE] | None


class _Entry(BaseModel):
    """An attack or a detector. Its other keys are the parameters of its method."""

    model_config = ConfigDict(extra="allow", defer_build=True, use_attribute_docstrings=True)
    built_in: ClassVar[Mapping[str, BuiltIn]]
    interface: ClassVar[str]
    """Refers to the base class of plug-ins, which is imported only for those."""
    library: ClassVar[tuple[str, str]]
    """A library whose methods work by name, and our module that has a class for each."""
    through_library: ClassVar[Collection[str]] = ()
    """The built-in methods that it carries out."""

    name: Name
    """Its name in the tables: by default, the method's."""
    method: str
    """A built-in name, `module:Class` or `file.py:Class`: by default, the name."""
    _settings: Settings
    _second_model: ModelSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: object) -> object:
        given = {"method": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        method = given.get("method", given.get("name"))
        if method is None:
            raise ValueError("give a `method`" + (" or a `name`" if "path" in given else ""))
        return {"name": str(method).rpartition(":")[2], "method": str(method), **given}

    @model_validator(mode="after")
    def _has_valid_parameters(self) -> Self:
        kind, given = self._kind(), dict(self.model_extra or {})
        if takes_a_model := self._takes_a_model(kind):
            usual = getattr(kind, "usual_model", None)
            self._second_model = _SecondModel(model=given.pop("model", usual)).model
        for key in given.keys() - kind.model_fields.keys():
            valid = [*kind.model_fields, *type(self).model_fields, *["model"] * takes_a_model]
            raise ValueError(f"{self.method}: {unknown('key', key, valid)}")
        self._settings = self._parsed(kind, given)
        return self

    @property
    def reference(self) -> str:
        location, _, name = self.method.rpartition(":")
        if location == self.library[0]:
            return f"{self.library[1]}:{name}"
        return self.built_in[self.method].reference if self.method in self.built_in else self.method

    @property
    def options(self) -> Json:
        """Every parameter, with the defaults filled in."""
        return self._settings.model_dump(mode="json")

    @property
    def second_model(self) -> ModelSettings | None:
        return self._second_model

    def _takes_a_model(self, kind: type[Settings]) -> bool:
        needs = getattr(kind, "needs", ())  # a property, where they depend on the parameters
        return issubclass(kind, TransferSettings) or (
            isinstance(needs, Collection) and "witness" in needs
        )

    def _parsed(self, kind: type[Settings], given: Json) -> Settings:
        return kind(**given)

    def _kind(self) -> type[Settings]:
        package = self.library[0]
        if self.method.startswith(f"{package}:") or self.method in self.through_library:
            plugins.require_extra(package, package.replace("_", "-"), self.method)
        if self.method in self.built_in:
            return self.built_in[self.method].settings
        if ":" not in self.method:
            what = self.interface.rpartition(":")[2].lower()
            raise InputError(
                f"{unknown(what, self.method, self.built_in)}, {self.library[0]}:NAME, "
                "or module:Class"
            )
        return plugins.load_subclass(self.reference, self.interface)


class AttackEntry(_Entry):
    built_in = ATTACKS | {"adaptive": BuiltIn(AdaptiveSettings, "relgraph.adaptive.trial:Trial")}
    interface = "relgraph.attacks.base:Attack"
    library = "torchattacks", "relgraph.attacks.methods.by_name"
    through_library = "square", "autoattack"

    max_images: Count | None = None
    """Attack at most this many held-out images."""
    path: ExistingPath | None = None
    """An .npz of adversarial images made elsewhere, in place of a method."""
    family: Name | None = None
    """Attacks that share one are left out of fitting together. By default it is the method's."""
    quantize: bool | None = None
    """Put the copies on the data's pixel grid. By default, as the experiment says."""
    _budgets: list[object] | None = None

    def _parsed(self, kind: type[Settings], given: Json) -> Settings:
        if self.quantize is not None and kind is ExternalSettings:
            raise ValueError("`quantize` has no effect with a `path`")
        if kind is AdaptiveSettings:
            return kind(**given)
        # A plug-in may have a field of the same name.
        shared = {"family", "quantize"} & self.model_fields_set & kind.model_fields.keys()
        given |= {name: getattr(self, name) for name in shared}
        if isinstance(given.get("eps"), list | tuple):
            if kind is ExternalSettings or not 0 < len(given["eps"]) <= _MOST_BUDGETS:
                most = "one value" if self.path else f"from 1 to {_MOST_BUDGETS} values"
                raise ValueError(f"give {most} for `eps`")
            self._budgets = list(given["eps"])
            return [kind(**given | {"eps": eps}) for eps in self._budgets][-1]
        threat_of(settings := kind(**given))
        return settings

    def for_each_budget(self) -> list[Self]:
        """A list for `eps` stands for one attack at each value, named like pgd-8_255."""
        if self._budgets is None:
            return [self]
        labels = (re.sub(r"\s", "", str(eps)).replace("/", "_") for eps in self._budgets)
        given = self.model_dump(exclude_none=True)
        return [
            self.model_validate(given | {"name": f"{self.name}-{label}", "eps": eps})
            for label, eps in zip(labels, self._budgets, strict=True)
        ]

    @property
    def settings(self) -> AttackSettings | ExternalSettings | AdaptiveSettings:
        return cast(AttackSettings | ExternalSettings | AdaptiveSettings, self._settings)

    @property
    def is_adaptive(self) -> bool:
        return isinstance(self._settings, AdaptiveSettings)

    @property
    def is_transfer(self) -> bool:
        return isinstance(self._settings, TransferSettings)

    def description(self) -> Json:
        """For the tables."""
        alone = self.name if self.path else self.method.rpartition(":")[2]
        family = self.family or getattr(type(self._settings), "family", "") or alone
        method = "external" if self.path else self.method
        return {"method": method, "family": family, "eps": threat_of(self._settings).eps}

    def _kind(self) -> type[Settings]:
        return ExternalSettings if self.path else super()._kind()


class DetectorEntry(_Entry):
    built_in = DETECTORS
    interface = "relgraph.detectors.base:Detector"
    library = "pytorch_ood", "relgraph.detectors.baselines.by_name"

    @model_validator(mode="after")
    def _needs_what_exists(self) -> Self:
        for need in set(self.settings.needs) - set(NEEDS):
            raise ValueError(f"{self.method}: {unknown('need', need, NEEDS)}")
        if "witness" in self.settings.needs and self.second_model is None:
            raise ValueError(f"{self.method} needs a witness: give it a `model`")
        return self

    @property
    def settings(self) -> DetectorSettings:
        return cast(DetectorSettings, self._settings)

    @property
    def has_surrogate(self) -> bool:
        return self.method in DETECTORS or bool(plugins.load(self.reference).has_surrogate())


def check_names(entries: list[Named], reserved: Sequence[str] = _RESERVED) -> list[Named]:
    names = [entry.name.casefold() for entry in entries]
    for entry, name in zip(entries, names, strict=True):
        if name in reserved:
            raise ValueError(f"the name {entry.name!r} is reserved: choose another")
        if names.count(name) > 1:
            raise ValueError(f"two entries are named {entry.name!r}: give each a `name` of its own")
    return entries


def _at_each_budget(entries: list[AttackEntry]) -> list[AttackEntry]:
    return check_names([each for entry in entries for each in entry.for_each_budget()])


Attacks = Annotated[
    list[AttackEntry],
    BeforeValidator(as_list),
    Field(min_length=1),
    AfterValidator(_at_each_budget),
]
Detectors = Annotated[
    list[DetectorEntry], BeforeValidator(as_list), Field(min_length=1), AfterValidator(check_names)
]
