"""The cases of `conformance_tests`: each kind of kernel, and each rule of docs/results.md.

A case is a function and its inputs. A target must give the same result as `generic`, which defines
the results, or raise `BoundsError` where that does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import topi
from opdef.api.jit import jit
from opdef.arrays import on_host, to_device
from opdef.checking.case import Array, wide
from opdef.transforms.gradients import grad
from strategies import Target
from topi.errors import BoundsError
from topi.ir.dtypes import NAMES, as_dtype, is_float
from topi.util import trees

CASES: dict[str, Callable[[Target], None]] = {}

_LONG = 9001  # This many elements fill several tiles of a parallel scan.
_EDGES = [0.0, -0.0, 1.0, -2.5, 3.5, 1e30, -1e-30, np.inf, -np.inf, np.nan]


def _case(
    name: str, fn: Any, *inputs: Any, rtol: float = 0, atol: float = 0, in_place: bool = False
) -> None:
    """Add a case to `CASES`. With `in_place`, the result overwrites the first input."""

    def results(target: Target | str) -> list[Array]:
        given = [to_device(x.copy(), target) if type(x) is np.ndarray else x for x in inputs]
        try:
            result = jit(fn)(*given, out=given[0] if in_place else None, target=target)
        except BoundsError:
            return []
        return trees.leaves(on_host(result))

    @np.errstate(all="ignore")
    def test(target: Target) -> None:
        got, wanted = results(target), results("generic")
        assert bool(got) == bool(wanted), f"expected {'no' if wanted else 'a'} BoundsError"
        for x, y in zip(got, wanted):
            assert (x.dtype, x.shape) == (y.dtype, y.shape), (x.dtype, x.shape, y.dtype, y.shape)
            if is_float(x.dtype):
                np.testing.assert_allclose(wide(x), wide(y), rtol, atol)
            else:
                np.testing.assert_array_equal(x, y)

    CASES[name] = test


def _sample(shape: Any, dtype: Any, seed: int = 0) -> Any:
    """Draw small whole numbers, whose sums are exact."""
    low, high = {"b": (0, 2), "u": (0, 5)}.get(as_dtype(dtype).kind, (-4, 5))
    return np.random.default_rng(seed).integers(low, high, shape).astype(as_dtype(dtype))


def _gated(gates: Any, values: Any, **options: Any) -> Any:
    """Compute `h = gate * h + value` by a scan, whose binop does not commute."""

    def compose(early: Any, late: Any) -> Any:
        return early[0] * late[0], late[0] * early[1] + late[1]

    return topi.scanop((gates, values), compose, (1, 0), 0, **options)[1]


def _add_scalar_rules() -> None:
    def peaks(a: Any, b: Any) -> Any:
        return topi.scanop(a * b + a, topi.maximum, topi.lowest, axis=1)

    def integers(a: Any, b: Any) -> Any:
        return a + b, a - b, a * b, a // b, a % b, a << b, a >> b, a < b, -a * b

    def floats(a: Any, b: Any) -> Any:
        return a * 0, a - a, (a + b) - b, a != a, ~(a < b), a == b, np.maximum(a, b), np.rint(a)

    def functions(x: Any) -> Any:
        return np.exp(x), np.log(x), np.log1p(x), np.tanh(x), np.sin(x)

    for dtype in NAMES:
        a, b = _sample((3, 37), dtype), _sample(37, dtype, 1)
        _case(f"dtype-{dtype}", peaks, a, b)
    for dtype in ("int8", "uint16", "int32", "int64"):
        b = np.array([0, 1, 2, 7, 64, -1, -7, np.iinfo(dtype).min, np.iinfo(dtype).max])
        _case(f"integer_rules-{dtype}", integers, b[:, None].astype(dtype), b.astype(dtype))
    for dtype in ("float16", "float32", "float64"):
        a, b = np.meshgrid(*[np.array(_EDGES).astype(dtype)] * 2)
        eps = float(np.finfo(dtype).eps)
        _case(f"float_rules-{dtype}", floats, a, b)
        _case(f"division-{dtype}", lambda a, b: (a / b, topi.sqrt(a), a % b), a, b, rtol=3 * eps)
        if dtype != "float16":
            x = np.array([*_EDGES, 1e-5, 0.3, -0.9, 20, 80], dtype)
            _case(f"functions-{dtype}", functions, x, rtol=8 * eps)
    x = np.array([1e9, -1e9, np.nan, 2.9, -2.9, np.inf], "f4")
    _case("casts", lambda x: (x.astype("int8"), x.astype("uint32"), x.astype("bool")), x)
    _case("numbers", lambda x, a, n: x * (1 - a) + n, _sample(5, "f4"), 0.3, 2)


def _add_moves() -> None:
    x = _sample((4, 5, 3), "i2")
    _case("views", lambda x: x.transpose(2, 0, 1).reshape(6, -1)[::-2, 1:] + 1, x)
    _case("concatenation", lambda x: topi.concatenate([x, -x], 1), x)
    for length in (0, _LONG):
        _case(f"compaction-{length}", lambda x: topi.compact(x > 1, x), _sample(length, "i1"))
    for at in (6, -7, 7, -8, 2**32, -(2**63)):
        _case(f"bounds_checks-{at}", lambda x, at: x[at], _sample(7, "f4"), np.array([0, at]))
    _case("externs", lambda x: topi.argsort((x + 1) @ x.T) * 2, _sample((4, 6), "f4"))


def _add_scans() -> None:
    def backward(x: Any) -> Any:
        return topi.cumsum(x, x.ndim // 2, exclusive=True, reverse=True)

    for shape in [(0,), (1,), (_LONG,), (300, 3), (2, 700, 3), (3, 40, 1)]:
        x = _sample(shape, "i4")
        _case(f"scan-{shape}", lambda x: topi.cumsum(x, x.ndim // 2), x, in_place=True)
        _case(f"reversed_scan-{shape}", backward, x)
    for shape in [(_LONG,), (7, 130), (0, 3)]:
        _case(f"sum-{shape}", lambda x: topi.sum(x, 0), _sample(shape, "i4"))
        _case(f"argmax-{shape}", lambda x: topi.argmax(x, -1), _sample(shape, "i4"))
    gates, values = _sample(_LONG, "u4") * 2 + 1, _sample(_LONG, "u4", 1)
    reset = np.arange(_LONG) % 5003 == 17
    _case("resets", lambda g, v, reset: _gated(g, v, reset=reset), gates, values, reset)
    gates, values, keys = gates[:700], values[:700], _sample(700, "i1", 2)
    _case("scan_by_key", lambda g, v, keys: _gated(g, v, by=keys), gates, values, keys)
    _case("sum_by_key", lambda v, keys: topi.sum(v, by=keys, num_groups=6), values, keys)
    x, lengths = _sample(700, "f4"), np.arange(700) * 7 % 50 + 1
    x[[100, 300, 500]] = np.nan, np.inf, -4e30  # Each must leave no trace in later windows.
    _case("fixed_window", lambda x: topi.cumsum(x, window=20), x)
    _case("varying_window", lambda x, n: topi.cumsum(x, window=n), x, lengths)
    gates = np.array([1, 1j, -1, -1j], "c8")[_sample(300, "i4") % 4]
    _case("complex_numbers", lambda g, v: _gated(g, v), gates, _sample(600, "f4").view("c8"))
    slopes = grad(lambda g, v: topi.sum(_gated(g, v)), (0, 1))
    gates, values = _sample(300, "f4") / 5, _sample(300, "f4", 1)
    _case("gradient", lambda g, v: slopes(g, v), gates, values, rtol=1e-5, atol=1e-5)


def _add_rules_of_range() -> None:
    """Add long scans that lose digits or overflow, unless they carry more than their dtype."""
    x = np.append(2**24, np.full(_LONG, 0.1)).astype("f4")
    _case("long_float32_sums", lambda x: (topi.cumsum(x), topi.sum(x)), x, rtol=2**-23)
    x = np.zeros(_LONG, "f4")
    x[[1, 2, 3, 4000, 8000, 8001]] = np.array([1, 1, -1, 1, -1, -1]) * 2.0**127
    x[-3:] = np.inf, 1, -np.inf
    _case("sums_out_of_range_and_back", lambda x: topi.cumsum(x), x)
    gates, values = np.full(_LONG, 1e10, "f4"), np.zeros(_LONG, "f4")
    gates[-20:], values[-20:] = 0.5, 1
    _case("large_gates", lambda g, v: _gated(g, v), gates, values, rtol=1e-6)
    x = np.full(_LONG, 2.0**100, "f4")
    x[:10], x[20:5000], x[5000] = 2.0**-100, 1, 0
    _case("products_out_of_range_and_back", lambda x: topi.cumprod(x), x)


def _add_recurrences() -> None:
    def of_scalars(x: Any) -> Any:
        return topi.recur(lambda h, x: ((h * 3 + x) % 1001, h), np.int32(0), x, axis=1)

    def step(state: Any, element: Any) -> Any:
        k, v = element
        state = state // 2 + k[:, None] * (v - k @ state % 7)
        return state, state @ v

    def of_tensors(first: Any, k: Any, v: Any) -> Any:
        return topi.recur(step, first, (k, v), axis=1, loop_ndim=2)

    _case("recurrence", of_scalars, _sample((5, 200), "i4"))
    for shape in [(2, 2), (9, 40)]:
        elements = (_sample((3, 5, n), "i4", n) for n in shape)
        _case(f"tensor_state-{shape}", of_tensors, _sample((3, *shape), "i4"), *elements)


with np.errstate(all="ignore"):
    for _add in (_add_scalar_rules, _add_moves, _add_scans, _add_rules_of_range, _add_recurrences):
        _add()
