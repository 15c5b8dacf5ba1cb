"""The user's code that is calling into a trace, and the values that its variables hold."""

import sys
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import Any

from topi.util.interning import postorder

_OWN_MODULES = ("topi.", "opdef.", "strategies.")


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs code that is neither opdef's nor the standard library's."""
    name = frame.f_globals.get("__name__", "")
    return not (name.startswith(_OWN_MODULES) or name.partition(".")[0] in sys.stdlib_module_names)


def held(frame: FrameType | None, kind: type) -> list[Any]:
    """Each value of `kind` that the user's `frame` and its callers hold, once for each holder.

    A holder is a variable, an attribute of a variable, or an item of a container in either.
    """
    scopes = []
    while frame and is_users(frame):
        scopes.append(dict(frame.f_locals))
        frame = frame.f_back
    values = [x for scope in scopes for x in scope.values()]
    scopes += [getattr(x, "__dict__", {}) for x in values if not isinstance(x, (ModuleType, kind))]
    return [x for part in postorder(scopes, _items) for x in _items(part) if isinstance(x, kind)]


def _items(x: Any) -> Iterable[Any]:
    return x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else ()
