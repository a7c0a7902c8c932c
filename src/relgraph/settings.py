"""The base of everything that a config file can set."""

import unicodedata
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from relgraph.errors import unknown

Json = dict[str, Any]
"""Settings or a header, as they are stored."""


class Settings(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", defer_build=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: object) -> object:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return given


def _refuse_booleans(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError(f"expected a number, not {str(given).lower()}")
    return given


def _parse_number(given: object) -> object:
    # YAML leaves both 8/255 and 1e-2 as text.
    if not isinstance(given, str):
        return _refuse_booleans(given)
    numerator, slash, denominator = given.partition("/")
    try:
        return float(Fraction(float(numerator)) / Fraction(float(denominator) if slash else 1))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError(f"{given!r} is not a number such as 0.03, 1e-2 or 8/255") from None


def _must_exist(path: Path) -> Path:
    path = path.expanduser()
    if not path.exists():
        raise ValueError(f"{str(path)!r} does not exist (relative paths start at {Path.cwd()})")
    return path


def portable(name: str) -> str:
    """The same text whether macOS or Linux wrote the name."""
    return unicodedata.normalize("NFC", name)


def as_list(given: object) -> object:
    """Accept one value where a list is expected."""
    given = given.tolist() if hasattr(given, "tolist") else given
    return given if given is None or isinstance(given, list | tuple) else [given]


def as_square(given: object) -> object:
    return given if isinstance(given, list | tuple) else (given, given)


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_parse_number)]
"""A float among a plug-in's fields, which a config may also write as `8/255` or `1e-2`."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_parse_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_parse_number)]
Share = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_parse_number)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_refuse_booleans)]
Index = Annotated[int, Field(ge=0), BeforeValidator(_refuse_booleans)]
Size = Annotated[tuple[Count, Count], BeforeValidator(as_square)]
ExistingPath = Annotated[Path, AfterValidator(_must_exist)]
