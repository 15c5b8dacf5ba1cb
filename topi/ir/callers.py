"""The user's code that is calling into a trace, and the values that its variables hold."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any

from topi.errors import OWN_PACKAGES, TraceError
from topi.util.interning import postorder

_NOT_USERS = sys.stdlib_module_names.union(OWN_PACKAGES)


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs code that is neither opdef's nor the standard library's."""
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_USERS


def called(name: str, expected: str, fn: Callable[..., Any], *operands: Any) -> Any:
    """Call the user's function `name`. If it cannot take `operands`, say what is `expected`."""
    try:
        return fn(*operands)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # The function itself raised it.
            raise
        raise TraceError(f"{name}: expected a function of {expected} ({error})") from None


def traced_line() -> str:
    """The user's line that is being traced, as "FILE, line N". Empty if there is no such line."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_globals.get("__name__", "").startswith("opdef.runtime"):
        if is_users(frame):
            return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
        frame = frame.f_back
    return ""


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
