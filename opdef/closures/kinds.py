"""Telling apart what a function may refer to: libraries, arrays and sources of random numbers."""

import os
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any, Literal

import numpy as np

from topi.ir import Operators
from topi.util.interning import weak_cache

Kind = Literal["plain", "array", "generator", "own", "other"]
# The immutable values that refer to no other object.
PLAIN = (int, float, complex, str, bytes, type(None), np.generic, np.dtype)

_OWN = {"opdef", "strategies", "topi"}
# Programs do not change the functions, classes and modules of these, so those need no guards.
_LIBRARIES = {*_OWN, "numpy", "ml_dtypes", "scipy", "pandas", "polars"}
_LIBRARIES |= {"attr", "attrs", "torch", "jax", "jaxlib", "cupy", "dask", "pytest", "_pytest"}
_STANDARD = os.path.dirname(os.__file__)
_BUFFERS = ("__array__", "__dlpack__", "tofile")
_MUTABLE = 1 << 9  # `Py_TPFLAGS_HEAPTYPE`: Python code made the class, so its module may be false.


def _package(value: Any) -> str:
    if isinstance(value, FunctionType):  # `functools.wraps` copies `__module__`.
        name = value.__globals__.get("__name__")
    else:
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def is_library(value: Any) -> bool:
    """Whether a function, class or module belongs to a well-known library."""
    package = _package(value)
    if package in ("builtins", "types", "abc") and isinstance(value, type):
        listed = vars(sys.modules[package]).get(value.__name__) is value
        return listed or not value.__flags__ & _MUTABLE
    if package in sys.stdlib_module_names:  # A user's module may have taken its name.
        path = getattr(sys.modules.get(package), "__file__", None)
        return path is None or path.startswith(_STANDARD)
    return package in _LIBRARIES


@weak_cache
def kind_of(cls: type) -> Kind:
    """Return the `Kind` of the instances of `cls`. "own" means one of the classes of opdef."""
    bases = list(filter(is_library, cls.__mro__))
    names = {x.__name__ for x in bases if _package(x) in ("numpy", "random")}
    if issubclass(cls, (*PLAIN, Operators)) or _package(cls) == "logging":
        return "plain"
    if cls is bytearray or any(hasattr(x, name) for x in bases for name in _BUFFERS):
        return "array"
    if not names.isdisjoint(("Generator", "RandomState", "Random")):
        return "generator"
    return "own" if _package(cls) in _OWN and not issubclass(cls, tuple) else "other"


def random_state(generator: Any) -> bytes | None:
    """The state of a random generator as bytes, or None if it draws from the operating system."""
    if type(generator).__name__ == "SystemRandom":
        return None
    bits = getattr(generator, "bit_generator", None)
    return pickle.dumps(bits.state if bits else generator.__reduce__()[2])


def is_unseeded(fn: Any, is_bare_call: bool) -> bool:
    """Whether calling `fn` draws on hidden random state. A bare call has no arguments (no seed)."""
    name = fn.__name__ if callable(fn) and hasattr(fn, "__qualname__") else ""
    if name in ("default_rng", "RandomState", "Random"):
        return is_bare_call and is_library(fn)
    in_torch = name.startswith(("rand", "normal", "bernoulli")) and _package(fn) == "torch"
    return in_torch or fn is os.urandom or name == "SystemRandom"
