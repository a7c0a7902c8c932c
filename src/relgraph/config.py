"""The whole config, checked before any job starts."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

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

from relgraph import plugins
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.base import Attack
from relgraph.attacks.external_settings import ExternalSettings
from relgraph.attacks.harmless import HARMLESS
from relgraph.attacks.registry import ATTACKS
from relgraph.data.listing import portable
from relgraph.data.settings import DatasetName, DatasetSettings
from relgraph.detectors.base import NEEDS, Detector
from relgraph.detectors.registry import DETECTORS
from relgraph.errors import InputError, unknown
from relgraph.graphs.settings import GraphSettings
from relgraph.models.settings import ModelSettings
from relgraph.settings import Count, ExistingPath, Index, Settings, as_list
from relgraph.views.settings import DEFAULT_VIEWS, View

_RESERVED_EXPERIMENTS = (
    "store",
    "tables",
    "logs",
    "figures",
    "studies",
    "by-config",
    "report.html",
)
_RESERVED_ATTACKS = ("clean", "calibration", "worst-case", *HARMLESS)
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


class _Entry(BaseModel):
    """An attack or a detector. Its other keys are the parameters of its method."""

    model_config = ConfigDict(extra="allow", defer_build=True, use_attribute_docstrings=True)
    built_in: ClassVar[Mapping[str, str]]
    base: ClassVar[type[Any]]

    name: Name
    """Its name in the tables: by default, the method's."""
    method: str
    """A built-in name, `module:Class` or `file.py:Class`: by default, the name."""

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        given = {"method": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        method = given.get("method", given.get("name"))
        if method is None:
            raise ValueError("give a `method`" + (" or a `name`" if "path" in given else ""))
        return {"name": str(method).rpartition(":")[2], "method": str(method), **given}

    @model_validator(mode="after")
    def _has_valid_parameters(self) -> Self:
        for key in self.model_extra or {}:
            if key not in self.kind.model_fields:
                raise ValueError(
                    unknown("key", key, [*self.kind.model_fields, *type(self).model_fields])
                )
        self.create()
        return self

    @property
    def reference(self) -> str:
        return self.built_in.get(self.method, self.method)

    @property
    def kind(self) -> type[Any]:
        return plugins.load_class(self.method, self.built_in, self.base)

    def create(self) -> Any:
        return self.kind(**(self.model_extra or {}))


class AttackEntry(_Entry):
    built_in = ATTACKS | {"adaptive": "relgraph.adaptive.settings:AdaptiveSettings"}
    base = Attack

    max_images: Count | None = None
    """Attack at most this many held-out images."""
    path: ExistingPath | None = None
    """An .npz of adversarial images made elsewhere, in place of a method."""

    @property
    def kind(self) -> type[Any]:
        if self.path:
            return ExternalSettings
        return AdaptiveSettings if self.is_adaptive else super().kind

    @property
    def is_adaptive(self) -> bool:
        return self.method == "adaptive" and not self.path

    def threat(self) -> dict[str, Any]:
        """How the tables describe it."""
        method = "external" if self.path else self.method
        return {"method": method, "eps": getattr(self.create(), "eps", None)}


class DetectorEntry(_Entry):
    built_in = DETECTORS
    base = Detector

    @model_validator(mode="after")
    def _needs_what_exists(self) -> Self:
        for need in set(self.kind.needs) - set(NEEDS):
            raise ValueError(f"{self.method}: {unknown('need', need, NEEDS)}")
        return self


def check_names(entries: Sequence[Any], reserved: Sequence[str] = _RESERVED_ATTACKS) -> Any:
    names = [entry.name.casefold() for entry in entries]
    for entry, name in zip(entries, names, strict=True):
        if name in reserved:
            raise ValueError(f"the name {entry.name!r} is reserved: choose another")
        if names.count(name) > 1:
            raise ValueError(f"two entries are named {entry.name!r}: give each a `name` of its own")
    return entries


def _name_alone(given: Any) -> Any:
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
    def _names_differ(cls, entries: list[Any]) -> Any:
        return check_names(entries)

    @model_validator(mode="after")
    def _adaptive_attacks_have_targets(self) -> Self:
        adaptive = [entry for entry in self.attacks if entry.is_adaptive]
        if len(adaptive) == len(self.attacks):
            raise ValueError("detectors are fitted on the other attacks: give at least one")
        kinds = {entry.name: entry.kind for entry in self.detectors}
        for entry in adaptive:
            for name in entry.create().against:
                if name not in kinds:
                    raise ValueError(
                        f"{entry.name} is against an {unknown('detector', name, kinds)}"
                    )
                if not kinds[name].has_surrogate():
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
    def _names_differ(cls, experiments: list[Experiment]) -> Any:
        return check_names(experiments, _RESERVED_EXPERIMENTS)


def parse_config(given: Mapping[str, Any]) -> Config:
    return parse_settings(Config, given)


def parse_settings(kind: type[T], given: Mapping[str, Any]) -> T:
    try:
        return kind.model_validate(dict(given))
    except ValidationError as error:
        problems = dict.fromkeys(_describe(problem) for problem in error.errors())
        raise InputError("\n".join(["The settings have errors:", *problems])) from None


def _describe(problem: Mapping[str, Any]) -> str:
    steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in problem["loc"] if s != "[key]")
    place, given = "".join(steps).lstrip(".") or "top level", problem["input"]
    if problem["type"] == "literal_error":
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
