"""Creating a timm model, which also says how its images are prepared."""

from typing import Any

from relgraph.errors import InputError, unknown


def create_timm_model(name: str, **arguments: Any) -> Any:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise InputError(unknown("timm model", name, timm.list_models()))
    try:
        return timm.create_model(name, **arguments)
    except (RuntimeError, OSError, TypeError) as error:
        raise InputError(f"timm cannot create {name!r}: {error}") from error
