"""Pickling operators and jitted functions: by reference where a module has them, else by value.

A pickle by value holds one cloudpickle payload, so plain `pickle` copes with lambdas and closures.
The copy stays out of the registry, and a process makes one copy per payload, with one set of plans.
"""

import io
import pickle
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from topi.util import remember, setting

_copies: dict[bytes, Any] = {}
# The object whose payload is being written.
_subject: ContextVar[Any] = ContextVar("pickled", default=None)


def reduce(thing: Any) -> str | tuple[Any, ...]:
    """The `__reduce__` method of operators and jitted functions."""
    if thing is not _subject.get() and (name := _importable_name(thing)):
        return name
    if _subject.get() is not None:
        # State that follows the object may refer back to it, as a gradient often does.
        return object.__new__, (type(thing),), thing.__getstate__()
    return _copy, (_payload(thing),)


def by_value(make: Callable[[], Any]) -> tuple[Any, ...]:
    """Make a `__reduce__` result that calls `make`, even if its classes cannot be imported."""
    return _made, (_payload(make),)


def token(thing: Any) -> bytes:
    """Bytes that stand for the code and values that define `thing`, for Dask's task names."""
    return _payload(thing, for_token=True)


def _importable_name(thing: Any) -> str | None:
    """The name under which another process can import `thing` from its module, or None."""
    import cloudpickle

    module, copied = sys.modules.get(thing.__module__), cloudpickle.list_registry_pickle_by_value()
    is_copied = any(f"{thing.__module__}.".startswith(f"{name}.") for name in copied)
    if is_copied or thing.__module__ == "__main__" or getattr(module, "__spec__", None) is None:
        return None
    return next((name for name, x in vars(module).items() if x is thing), None)


def _payload(thing: Any, for_token: bool = False) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> Any:
            # A pickle shows the order of a set and which strings are one object. A token must not.
            if for_token and type(value) in (set, frozenset):
                return tuple(sorted(value, key=repr))
            return sys.intern(value) if for_token and type(value) is str else None

    with setting(_subject, thing):
        Pickler(file := io.BytesIO()).dump(thing)
    return file.getvalue()


def _made(payload: bytes) -> Any:
    return pickle.loads(payload)()


def _copy(payload: bytes) -> Any:
    return _copies.get(payload) or remember(_copies, payload, pickle.loads(payload))
