"""Changing a shared setting for a while, from any number of threads."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field


@dataclass
class _Override:
    undo: ExitStack = field(default_factory=ExitStack)
    users: int = 0


LOCK = threading.RLock()
"""While it is held, no override begins or ends."""
_ACTIVE: dict[Hashable, _Override] = {}


@contextmanager
def overridden(
    key: Hashable, change: Callable[[], AbstractContextManager[object]]
) -> Iterator[None]:
    """The first thread to come with this key enters `change`, and the last one to go leaves it."""
    with LOCK:
        if key not in _ACTIVE:
            override = _Override()
            override.undo.enter_context(change())
            _ACTIVE[key] = override
        _ACTIVE[key].users += 1
    try:
        yield
    finally:
        with LOCK:
            _ACTIVE[key].users -= 1
            if not _ACTIVE[key].users:
                _ACTIVE.pop(key).undo.close()


def is_overridden(key: Hashable) -> bool:
    return key in _ACTIVE
