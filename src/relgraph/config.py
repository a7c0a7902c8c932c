"""The whole config, checked before any job starts."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypeVar, cast, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.harmless import ChangeKind, HarmlessChange, at_each_severity
from relgraph.data.settings import DatasetName, DatasetSettings
from relgraph.detectors.built_in import DEFAULT_DETECTORS
from relgraph.detectors.robust.settings import Hardening
from relgraph.detectors.settings import ROBUST_OPINION
from relgraph.entries import NAME_ALONE, Attacks, Detectors, Name, check_names
from relgraph.errors import InputError, unknown
from relgraph.graphs.settings import GraphSettings
from relgraph.models.settings import ModelSettings
from relgraph.settings import Count, ExistingPath, Index, Positive, Settings, Share, as_list
from relgraph.views.settings import DEFAULT_VIEWS, View

_RESULT_NAMES = ("store", "tables", "logs", "figures", "studies", "by-config", "report.html")
_DEFAULT_ATTACKS = ("fgsm", "pgd", "pgd-l2", "deepfool", "cw", "eot", "low-frequency", "patch")

Views = Annotated[list[View], BeforeValidator(as_list), Field(min_length=1, max_length=64)]
Changes = Annotated[
    list[HarmlessChange], BeforeValidator(at_each_severity), AfterValidator(check_names)
]
WitnessName = Annotated[
    Annotated[str, Field(min_length=1)] | None,
    BeforeValidator(lambda given: None if str(given).lower() in ("none", "false") else given),
]
Among = Literal["all", "correct"]
T = TypeVar("T", bound=BaseModel)


class RateSettings(Settings):
    fpr: Share = 0.05
    """The share of clean images that the guard flags."""
    among: Among = "all"
    """Whether that is a share of all clean images, or of the correctly classified ones."""


class Experiment(Hardening):
    name: Name
    dataset: Annotated[DatasetSettings, NAME_ALONE]
    model: Annotated[ModelSettings, NAME_ALONE]
    graph: GraphSettings = GraphSettings()
    views: Views = Field(default=list(DEFAULT_VIEWS), validate_default=True)
    """The changed copies of each input that `fused` and `stability` compare it with."""
    witness: WitnessName = "auto"
    """The second opinion that `fused` reads: `auto`, `trained`, a timm name, or `none`."""
    drawn_eps: Annotated[Positive, Field(le=1)] | None = None
    """The L∞ budget around which threats are drawn for `fused`. By default it suits the model."""
    attacks: Attacks = Field(default=list(_DEFAULT_ATTACKS), validate_default=True)
    quantize: bool | None = None
    """Put the attacks' copies on the data's pixel grid. By default, as the top level says."""
    harmless: Changes = Field(default=list(get_args(ChangeKind)), validate_default=True)
    """The changes that no attacker made, on which false alarms are counted."""
    detectors: Detectors = Field(default=list(DEFAULT_DETECTORS), validate_default=True)
    guard: RateSettings = RateSettings()
    """The saved guard's rate of false alarms. The tables keep their own."""

    @model_validator(mode="after")
    def _attacks_fit_the_rest(self) -> Self:
        check_names(self.attacks, [change.name for change in self.harmless])
        for entry in (entry for entry in self.attacks if entry.is_transfer):
            if not self.model.trains and entry.second_model in (None, self.model):
                raise ValueError(
                    f"{entry.name} needs a second model, with other weights than the attacked "
                    "one's: give it a `model`"
                )
        return self

    @model_validator(mode="after")
    def _has_the_witness_that_is_needed(self) -> Self:
        for entry in self.detectors:
            if "opinion" in entry.settings.needs and self.witness is None:
                raise ValueError(f"{entry.name} reads the witness, and `witness` is none")
            if ROBUST_OPINION in entry.settings.needs and not self.asks_for_robust_witness:
                raise ValueError(f"{entry.name} reads the robust witness: set `robust_witness`")
        readers = (
            e for e in self.detectors if ROBUST_OPINION in e.settings.needs | e.settings.wishes
        )
        if self.asks_for_robust_witness and not any(readers):
            raise ValueError("no detector reads the robust witness: add `fused` to `detectors`")
        return self

    @model_validator(mode="after")
    def _adaptive_attacks_have_targets(self) -> Self:
        adaptive = [entry for entry in self.attacks if entry.is_adaptive]
        if len(adaptive) == len(self.attacks):
            raise ValueError("detectors are fitted on the other attacks: give at least one")
        detectors = {entry.name: entry for entry in self.detectors}
        for entry in adaptive:
            settings = cast(AdaptiveSettings, entry.settings)
            for name in settings.against:
                if name not in detectors:
                    raise ValueError(
                        f"{entry.name} is against an {unknown('detector', name, detectors)}"
                    )
                if not detectors[name].has_surrogate and set(settings.attacker) != {"queries"}:
                    raise ValueError(
                        f"to be attacked, {name} must define `smooth_measure` or `surrogate`. "
                        "Only the attacker with `queries` needs neither"
                    )
        return self


class Config(Settings):
    experiments: Annotated[list[Experiment], BeforeValidator(as_list), Field(min_length=1)]
    seed: Index = 0
    repeats: Annotated[Count, Field(le=100)] = 1
    """Run this many seeds, counting up from `seed`."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    quantize: bool = True
    """Put attacked copies on the data's pixel grid. Without it they are floats, as in the paper."""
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
