"""A kernel as plain values that are the same in every process, for the key of a disk cache."""

from functools import partial
from types import FunctionType
from typing import Any

import attrs
import numpy as np

from topi.ir.scalar import Scalar
from topi.lowering.kernels import Kernel
from topi.util.interning import postorder


def fingerprint(kernel: Kernel, *more: Any) -> tuple[Any, ...]:
    """Encode `kernel` and `more` as tuples of plain values. Functions and classes go by name."""
    numbers: dict[Scalar, int] = {}
    nodes: list[Any] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Scalar):
            for x in postorder([value], lambda x: () if x in numbers else x.args):
                if x not in numbers:
                    args = [numbers[arg] for arg in x.args]
                    nodes.append((x.op, x.dtype.name, x.weak, plain(x.payload), *args))
                    numbers[x] = len(numbers)
            return "node", numbers[value]
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, np.dtype):
            return "dtype", value.name
        if isinstance(value, np.generic | float):  # By its bits, as NaNs and zeros have signs.
            return type(value).__name__, np.asarray(value).tobytes()
        if isinstance(value, FunctionType | type) and "<" not in value.__qualname__:
            return value.__module__, value.__qualname__
        if isinstance(value, partial):
            return "partial", plain((value.func, value.args, *sorted(value.keywords.items())))
        if isinstance(value, tuple):
            return type(value).__name__, *map(plain, value)
        return plain(type(value)), *map(plain, attrs.astuple(value, recurse=False))

    whole = plain((kernel, *more))
    return whole, tuple(nodes)
