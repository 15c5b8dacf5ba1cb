"""An index such as `[1:, None, idx]` as text, which makes it an attr: "1:, None, @"."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi.errors import AttrError, AxisError, TypeInferenceError

_NUMBER = r"\s*(-?[0-9]{1,20})?\s*"
_SLICE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?|(-?[0-9]{{1,20}})")
_WORDS = {"None": None, "...": ...}


def encode(key: Any) -> tuple[str, list[Any]]:
    """The text of `key`, and the index tensors that each "@" in it stands for."""
    parts, indices = [], []
    for item in key if isinstance(key, tuple) else [key]:
        if item is None or item is ...:
            parts.append("None" if item is None else "...")
        elif isinstance(item, slice):
            bounds = [item.start, item.stop, *([] if item.step is None else [item.step])]
            parts.append(":".join("" if n is None else _number(n) for n in bounds))
        elif isinstance(item, int | np.integer):
            parts.append(_number(item))
        else:
            parts.append("@")
            indices.append(item)
    return ", ".join(parts), indices


def _number(n: Any) -> str:
    if not isinstance(n, int | np.integer) or isinstance(n, bool):
        raise TypeInferenceError(f"an index or a slice's bound: expected an int, got {n!r}")
    return str(max(-(2**63), min(int(n), 2**63 - 1)))


def decode(text: str, indices: Sequence[Any] = ()) -> tuple[Any, ...]:
    if text.count("@") != len(indices):
        raise AttrError(f"key: {text!r} needs {text.count('@')} index tensors, got {len(indices)}")
    rest = iter(indices)
    key: list[Any] = []
    for part in map(str.strip, text.split(",") if text.strip() else []):
        if part in _WORDS or part == "@":
            key.append(next(rest) if part == "@" else _WORDS[part])
        elif match := _SLICE.fullmatch(part):
            *bounds, position = (n and int(n) for n in match.groups())
            key.append(slice(*bounds) if position is None else position)
        else:
            raise AttrError(f"key: expected an int, a slice, None, ... or @, got {part!r}")
    return tuple(key)


def of_tuple(fields: tuple[Any, ...], key: Any) -> Any:
    """Return `fields[key]` for an int or a slice. Raise `AxisError` if the key is invalid."""
    try:
        return fields[key]
    except (IndexError, ValueError, TypeError) as error:
        raise AxisError(f"cannot index a tuple of {len(fields)} by {key!r}: {error}") from None
