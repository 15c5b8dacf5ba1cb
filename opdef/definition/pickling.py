"""Pickling operators and jitted functions: by reference where a module has them, else by value.

A pickle by value holds one cloudpickle payload, so plain `pickle` copes with lambdas and closures.
The copy stays out of the registry, and a process makes one copy per payload, with one set of plans.
"""

import importlib
import io
import pickle
import sys
from contextvars import ContextVar
from typing import Any

from topi.util.cache import remember
from topi.util.scopes import setting

_copies: dict[str, Any] = {}
# What the payload that is being written is for.
_subject: ContextVar[Any] = ContextVar("pickled", default=None)


def reduce(thing: Any) -> tuple[Any, ...]:
    """The `__reduce__` method of operators and jitted functions."""
    if thing is not _subject.get() and (found := place(thing)):
        return _imported, found
    if _subject.get() is not None:
        # State that follows the object may refer back to it, as a gradient often does.
        return object.__new__, (type(thing),), thing.__getstate__()
    return _copy, (_payload(thing, thing.__name__),)


class ByValue:
    """A wrapper that pickles `value` together with the classes and functions that no module has."""

    def __init__(self, value: Any, name: str) -> None:
        self._value, self._name = value, name

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (_payload(self._value, self._name),)


def token(thing: Any) -> str:
    """A digest of the code and values that define `thing`, for Dask's task names."""
    return _digest(_payload(thing, thing.__name__, for_token=True))


def place(thing: Any) -> tuple[str, str] | None:
    """The (module, name) under which another process can import `thing`, or None."""
    module = sys.modules.get(thing.__module__)
    cloudpickle = sys.modules.get("cloudpickle")
    by_value = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    is_copied = any(f"{thing.__module__}.".startswith(f"{name}.") for name in by_value)
    if is_copied or thing.__module__ == "__main__" or getattr(module, "__spec__", None) is None:
        return None
    return next(((thing.__module__, k) for k, x in vars(module).items() if x is thing), None)


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _payload(thing: Any, name: str, for_token: bool = False) -> bytes:
    try:
        import cloudpickle
    except ImportError:
        raise pickle.PicklingError(
            f"{name}: no importable module has it, so pickling it needs cloudpickle; "
            "install opdef[dask]"
        ) from None

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> Any:
            # A pickle shows the order of a set and which strings are one object. A token must not.
            if for_token and type(value) in (set, frozenset):
                return tuple(sorted(value, key=repr))
            return sys.intern(value) if for_token and type(value) is str else None

    with setting(_subject, thing):
        Pickler(file := io.BytesIO()).dump(thing)
    return file.getvalue()


def _digest(payload: bytes) -> str:
    import hashlib  # It loads OpenSSL, which `import opdef` can do without.

    return hashlib.sha256(payload).hexdigest()


def _copy(payload: bytes) -> Any:
    digest = _digest(payload)
    return _copies.get(digest) or remember(_copies, digest, pickle.loads(payload))
