"""Random numbers as maps: Philox4x32-10 of the seed, as its key, and the position, as its counter.

The generator is that of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor, checked_shape, mapped
from topi.computes.shapes.along import trailing
from topi.errors import TypeInferenceError
from topi.ir import DType, Scalar, dtypes, ranges, scalar

MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 2**32 - 1


def _halves(x: Scalar) -> list[Any]:
    return [x & _WORD, x >> 32]


def _philox(seed: Scalar, position: Scalar) -> tuple[Scalar, Scalar]:
    """128 random bits, as two uint64."""
    zero, key = scalar.const(0, dtypes.UINT64), _halves(scalar.cast(seed, dtypes.UINT64))
    words = [*_halves(scalar.cast(position, dtypes.UINT64)), zero, zero]
    for _ in range(10):
        (low0, high0), (low1, high1) = (_halves(w * m) for w, m in zip(words[::2], MULTIPLIERS))
        words = [high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0]
        key = [(part + step) & _WORD for part, step in zip(key, KEY_STEPS)]
    return words[0] << 32 | words[1], words[2] << 32 | words[3]


def _fraction(bits: Scalar, dtype: DType) -> Any:
    """A number from 0 up to but not including 1, from as many of the top bits as `dtype` holds."""
    count = 8 if dtype.name == "bfloat16" else np.finfo(dtype).nmant + 1
    return scalar.cast(scalar.cast(bits >> (64 - count), dtypes.INT64), dtype) * 2.0**-count


def _drawn(seed: Any, shape: Any, dtype: Any, formula: Callable[..., Scalar]) -> Any:
    def element(key: Scalar, position: Scalar) -> Scalar:
        if not dtypes.is_integer(key.dtype):
            raise TypeInferenceError(f"seed: expected an integer, got {key.dtype}")
        return formula(*_philox(key, position), dtype)

    dims, dtype = checked_shape(shape), dtypes.as_dtype(dtype)
    if dtypes.kind(dtype) != "f":
        raise TypeInferenceError(f"dtype: expected a real float, got {dtype}")
    if not dims:
        return apply(element, (seed, 0))
    seeds, places = as_tensor(seed), mapped(dims, lambda at: scalar.of_size(ranges.ravel(at, dims)))
    return apply(element, (trailing(seeds, seeds.ndim + len(dims)), places))


def random_uniform(seed: Any, shape: Any = (), dtype: Any = "float32") -> Any:
    """Uniform numbers from 0 up to but not including 1, with the same bits on every target.

    Each depends on the integer `seed` and on its row-major position alone. A tensor of seeds gives
    `shape` for each of them.
    """
    return _drawn(seed, shape, dtype, lambda bits, _, dtype: _fraction(bits, dtype))


def random_normal(seed: Any, shape: Any = (), dtype: Any = "float32") -> Any:
    """Standard normal numbers, by the Box-Muller transform. `seed` is as for `random_uniform`."""

    def formula(first: Scalar, second: Scalar, dtype: DType) -> Scalar:
        u, v = (_fraction(bits, dtypes.carry_dtype(dtype)) for bits in (first, second))
        return scalar.cast(maths.sqrt(-2 * maths.log(1 - u)) * maths.cos(2 * math.pi * v), dtype)

    return _drawn(seed, shape, dtype, formula)
