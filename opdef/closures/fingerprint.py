"""A digest of what a function does, which is the same in every process of one Python version."""

import zlib
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

from opdef.closures.kinds import PLAIN, is_library
from opdef.closures.reach import Reach, Uses


def fingerprint(fn: Any, with_values: bool = True) -> str:
    """A digest of the code that `fn` can call and, `with_values`, of the values it closes over."""
    import hashlib  # It loads OpenSSL, which `import opdef` can do without.

    reach = Reach([fn], Uses())
    parts = [_text(x) if is_library(x) else _text(x.__code__) for x in reach.functions]
    if with_values:
        parts += [_text(x.value) for x in reach.slots.values() if "{2}" not in x.template]
        parts += map(_text, reach.values)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _text(value: Any) -> str:
    if isinstance(value, CodeType):  # Its place in a file plays no part.
        return repr((value.co_code, value.co_names, *map(_text, value.co_consts)))
    if isinstance(value, tuple | frozenset | set):
        texts: Iterator[str] = map(_text, value)
        return repr(list(texts) if isinstance(value, tuple) else sorted(texts))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{zlib.crc32(value.tobytes())}"
    if type(value) is dict:
        return _text(tuple(value))
    if isinstance(value, PLAIN):
        return repr(value)
    return str(getattr(value if callable(value) else None, "__name__", type(value).__name__))
