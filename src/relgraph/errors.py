"""The errors whose message is meant for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class RelgraphError(Exception):
    """Base of all errors that name their cause and need no traceback."""


class InputError(RelgraphError, ValueError):
    """Images, labels, weights or settings that cannot be used as given."""


class CalibrationError(InputError):
    """There are too few calibration images for the rate of false alarms."""


class StoreError(RelgraphError):
    """A stored artifact is missing, damaged, or of a newer format."""


class UnsupportedModelError(RelgraphError):
    """The model does something that relevance has no rule for."""


class UndefinedDetectorError(RelgraphError):
    """The detector does not exist on this data. The tables give the message as the row's note."""


def printable(text: object) -> str:
    """A file's name may hold bytes that are no text."""
    return str(text).encode(errors="backslashreplace").decode()


def unknown(what: str, given: object, choices: Iterable[str]) -> str:
    """Word the refusal of a name, with the nearest valid one."""
    valid = sorted(choices)
    message = f"unknown {what} {given!r}."
    text = str(given).lower()
    shortened = [name for name in valid if len(name) > 2 and text.startswith(name)][-1:]
    nearest = get_close_matches(text, valid, n=1, cutoff=0.75) or shortened
    if nearest := nearest or get_close_matches(text, valid, n=1, cutoff=0.4):
        message += f" Did you mean {nearest[0]!r}?"
    if len(valid) > 20:
        return message
    return f"{message} Valid: {', '.join(valid) or 'none'}"
