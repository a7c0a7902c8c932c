"""The whole config, checked before any job starts."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal, Self, TypeVar, cast, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from relgraph import plugins
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.base import AttackSettings
from relgraph.attacks.built_in import ATTACKS, ExternalSettings
from relgraph.attacks.harmless import ChangeKind
from relgraph.attacks.threat import Threat
from relgraph.data.settings import DatasetName, DatasetSettings
from relgraph.detectors.built_in import DETECTORS
from relgraph.detectors.settings import NEEDS, DetectorSettings
from relgraph.errors import InputError, unknown
from relgraph.graphs.settings import GraphSettings
from relgraph.models.settings import ModelSettings
from relgraph.plugins import BuiltIn
from relgraph.settings import Count, ExistingPath, Index, Json, Settings, as_list, portable
from relgraph.views.settings import DEFAULT_VIEWS, View

_RESULT_NAMES = ("store", "tables", "logs", "figures", "studies", "by-config", "report.html")
_RESERVED_ATTACKS = ("clean", "calibration", "worst-case", *get_args(ChangeKind))
_DEFAULT_ATTACKS = ("fgsm", "pgd", "pgd-l2", "deepfool", "cw")


def _is_a_folder_name(name: str) -> str:
    name = portable(name)
    unmarked = "".join(c for c in name if not unicodedata.category(c).startswith("M"))
    if not re.fullmatch(r"\w[\w.+-]{0,79}", unmarked):
        raise ValueError(f"{name!r} names a folder: use up to 80 letters, digits and . _ + -")
    return name


Name = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_is_a_folder_name)]


Views = Annotated[list[View], BeforeValidator(as_list), Field(min_length=1, max_length=64)]
T = TypeVar("T", bound=BaseModel)
Named = TypeVar("Named", bound="_Entry | Experiment")


class _Entry(BaseModel):
    """An attack or a detector. Its other keys are the parameters of its method."""

    model_config = ConfigDict(extra="allow", defer_build=True, use_attribute_docstrings=True)
    built_in: ClassVar[Mapping[str, BuiltIn]]
    interface: ClassVar[str]
    """Refers to the base class of plug-ins, which is imported only for those."""

    name: Name
    """Its name in the tables: by default, the method's."""
    method: str
    """A built-in name, `module:Class` or `file.py:Class`: by default, the name."""
    _settings: Settings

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
        kind = self._kind()
        for key in self.model_extra or {}:
            if key not in kind.model_fields:
                raise ValueError(
                    unknown("key", key, [*kind.model_fields, *type(self).model_fields])
                )
        self._settings = kind(**self.model_extra or {})
        return self

    @property
    def reference(self) -> str:
        return self.built_in[self.method].reference if self.method in self.built_in else self.method

    @property
    def options(self) -> Json:
        """Every parameter, with the defaults filled in."""
        return self._settings.model_dump(mode="json")

    def _kind(self) -> type[Settings]:
        if self.method in self.built_in:
            return self.built_in[self.method].settings
        if ":" not in self.method:
            what = self.interface.rpartition(":")[2].lower()
            raise InputError(f"{unknown(what, self.method, self.built_in)}, or module:Class")
        return plugins.load_subclass(self.method, self.interface)


class AttackEntry(_Entry):
    built_in = ATTACKS | {"adaptive": BuiltIn(AdaptiveSettings, "relgraph.adaptive.attack:evade")}
    interface = "relgraph.attacks.base:Attack"

    max_images: Count | None = None
    """Attack at most this many held-out images."""
    path: ExistingPath | None = None
    """An .npz of adversarial images made elsewhere, in place of a method."""

    @model_validator(mode="after")
    def _states_a_threat(self) -> Self:
        Threat.of(self._settings)
        return self

    @property
    def settings(self) -> AttackSettings | ExternalSettings | AdaptiveSettings:
        return cast(AttackSettings | ExternalSettings | AdaptiveSettings, self._settings)

    @property
    def is_adaptive(self) -> bool:
        return isinstance(self._settings, AdaptiveSettings)

    def description(self) -> Json:
        """For the tables."""
        method = "external" if self.path else self.method
        return {"method": method, "eps": Threat.of(self._settings).eps}

    def _kind(self) -> type[Settings]:
        return ExternalSettings if self.path else super()._kind()


class DetectorEntry(_Entry):
    built_in = DETECTORS
    interface = "relgraph.detectors.base:Detector"

    @model_validator(mode="after")
    def _needs_what_exists(self) -> Self:
        for need in set(self.settings.needs) - set(NEEDS):
            raise ValueError(f"{self.method}: {unknown('need', need, NEEDS)}")
        return self

    @property
    def settings(self) -> DetectorSettings:
        return cast(DetectorSettings, self._settings)

    @property
    def has_surrogate(self) -> bool:
        return self.method in DETECTORS or plugins.load(self.method).has_surrogate()


def check_names(entries: list[Named], reserved: Sequence[str] = _RESERVED_ATTACKS) -> list[Named]:
    names = [entry.name.casefold() for entry in entries]
    for entry, name in zip(entries, names, strict=True):
        if name in reserved:
            raise ValueError(f"the name {entry.name!r} is reserved: choose another")
        if names.count(name) > 1:
            raise ValueError(f"two entries are named {entry.name!r}: give each a `name` of its own")
    return entries


def _name_alone(given: object) -> object:
    return {"name": given} if isinstance(given, str) else given


class Experiment(Settings):
    name: Name
    dataset: Annotated[DatasetSettings, BeforeValidator(_name_alone)]
    model: Annotated[ModelSettings, BeforeValidator(_name_alone)]
    graph: GraphSettings = GraphSettings()
    views: Views = Field(default=list(DEFAULT_VIEWS), validate_default=True)
    """The changed copies of each input that `fused` and `stability` compare it with."""
    attacks: Annotated[list[AttackEntry], BeforeValidator(as_list)] = Field(
        default=list(_DEFAULT_ATTACKS), min_length=1, validate_default=True
    )
    detectors: Annotated[list[DetectorEntry], BeforeValidator(as_list)] = Field(
        default=list(DETECTORS), min_length=1, validate_default=True
    )

    @field_validator("attacks", "detectors")
    @classmethod
    def _names_differ(cls, entries: list[_Entry]) -> list[_Entry]:
        return check_names(entries)

    @model_validator(mode="after")
    def _adaptive_attacks_have_targets(self) -> Self:
        adaptive = [entry for entry in self.attacks if entry.is_adaptive]
        if len(adaptive) == len(self.attacks):
            raise ValueError("detectors are fitted on the other attacks: give at least one")
        detectors = {entry.name: entry for entry in self.detectors}
        for entry in adaptive:
            for name in cast(AdaptiveSettings, entry.settings).against:
                if name not in detectors:
                    raise ValueError(
                        f"{entry.name} is against an {unknown('detector', name, detectors)}"
                    )
                if not detectors[name].has_surrogate:
                    raise ValueError(
                        f"to be attacked, {name} must define `smooth_measure` or `surrogate`"
                    )
        return self


class Config(Settings):
    experiments: Annotated[list[Experiment], BeforeValidator(as_list), Field(min_length=1)]
    seed: Index = 0
    repeats: Annotated[Count, Field(le=100)] = 1
    """Run this many seeds, counting up from `seed`."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    shard_size: Count = 2000
    """About how many images an attack or graph job takes."""
    downloads: str = "downloads"
    """Where torchvision keeps its datasets."""
    dataset_paths: dict[DatasetName, ExistingPath] = {}  # noqa: RUF012
    """Your own folder or .npz to use wherever an experiment names that built-in dataset."""

    @field_validator("experiments")
    @classmethod
    def _names_differ(cls, experiments: list[Experiment]) -> list[Experiment]:
        return check_names(experiments, _RESULT_NAMES)


def parse_config(given: Mapping[str, object]) -> Config:
    return parse_settings(Config, given)


def parse_settings(kind: type[T], given: Mapping[str, object]) -> T:
    try:
        return kind.model_validate(dict(given))
    except ValidationError as error:
        problems = dict.fromkeys(_describe(problem) for problem in error.errors())
        raise InputError("\n".join(["The settings have errors:", *problems])) from None


def _describe(problem: ErrorDetails) -> str:
    steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in problem["loc"] if s != "[key]")
    place, given = "".join(steps).lstrip(".") or "top level", problem["input"]
    if problem["type"] in ("literal_error", "enum"):
        choices = re.split(", | or ", problem["ctx"]["expected"].replace("'", ""))
        message = unknown("value", given, choices)
    elif problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] in ("model_type", "model_attributes_type"):
        message = f"expected `key: value` pairs, not {given!r:.60}"
    else:
        message = f"{problem['msg'].replace('Input should', 'must')}, not {given!r:.60}"
    return f"  {place}: {message}"


if __name__ == "__main__":
    print(json.dumps(Config.model_json_schema(), indent=1))
