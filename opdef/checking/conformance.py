"""What every target must give: each kind of kernel and each rule of docs/results.md.

The oracles are NumPy and plain loops. A case is a function of `call(fn, *arrays, **options)`, which
jits `fn` and runs it on the target, from NumPy arrays to NumPy arrays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import topi
from opdef.api.devices import to_device
from opdef.api.jit import jit
from opdef.arrays import on_host
from opdef.transforms.gradients import grad
from strategies import Target
from topi.errors import BoundsError
from topi.ir.dtypes import NAMES, as_dtype, is_float
from topi.util import trees

Call = Callable[..., Any]

CASES: dict[str, Callable[[Call], None]] = {}

_LONG = 9001  # Several tiles of a parallel scan.
_EDGES = [0.0, -0.0, 1.0, -2.5, 3.5, 1e30, -1e-30, np.inf, -np.inf, np.nan]


def run(name: str, target: Target) -> None:
    """Raise an `AssertionError` unless `target` passes the case `name`."""

    def call(fn: Callable[..., Any], *arrays: Any, out: int | None = None) -> Any:
        given = [to_device(x.copy(), target) if type(x) is np.ndarray else x for x in arrays]
        return on_host(jit(fn)(*given, out=None if out is None else given[out]))

    with target, np.errstate(all="ignore"):
        CASES[name](call)


def _case(*variants: Any) -> Callable[[Callable[..., None]], None]:
    def enter(fn: Callable[..., None]) -> None:
        name = fn.__name__.strip("_")
        CASES.update({f"{name}-{x}": partial(fn, variant=x) for x in variants})
        if not variants:
            CASES[name] = fn

    return enter


def _sample(shape: Any, dtype: Any, seed: int = 0) -> Any:
    """Small whole numbers, whose sums are exact."""
    low, high = {"b": (0, 2), "u": (0, 5)}.get(as_dtype(dtype).kind, (-4, 5))
    return np.random.default_rng(seed).integers(low, high, shape).astype(as_dtype(dtype))


def _agree(got: Any, want: Any, rtol: float = 0, atol: float = 0) -> None:
    assert trees.structure(got) == trees.structure(want)
    for x, y in zip(trees.leaves(got), map(np.asarray, trees.leaves(want))):
        assert (x.dtype, x.shape) == (y.dtype, y.shape), (x.dtype, x.shape, y.dtype, y.shape)
        if is_float(x.dtype):
            np.testing.assert_allclose(x.astype("f8"), y.astype("f8"), rtol, atol)
        else:
            np.testing.assert_array_equal(x, y)


@_case(*NAMES)
def _dtype(call: Call, variant: str) -> None:
    x, y = _sample((3, 37), variant), _sample(37, variant, 1)
    got = call(lambda x, y: topi.scanop(x * y + x, topi.maximum, topi.lowest, axis=1), x, y)
    _agree(got, np.maximum.accumulate(x * y + x, axis=1))


@_case("int8", "uint16", "int32", "int64")
def _integer_rules(call: Call, variant: str) -> None:
    info = np.iinfo(variant)
    edges = np.array([0, 1, 2, 7, 64, -1, -7, info.min, info.max]).astype(variant)
    a, b = edges[:, None], edges

    def rules(a: Any, b: Any) -> Any:
        return a + b, a - b, a * b, a // b, a % b, a << b, a >> b, a < b, -a * b

    _agree(call(rules, a, b), rules(a, b))


@_case("float16", "float32", "float64")
def _float_rules(call: Call, variant: str) -> None:
    b = np.array(_EDGES).astype(variant)
    a = np.repeat(b[:, None], len(b), 1)

    def rules(a: Any, b: Any) -> Any:
        return a * 0, a - a, (a + b) - b, a != a, ~(a < b), a == b, np.maximum(a, b), np.rint(a)

    _agree(call(rules, a, b), rules(a, b))
    got = call(lambda a, b: (a / b, topi.sqrt(a), a % b), a, b)
    _agree(got, (a / b, np.sqrt(a), a % b), 3 * float(np.finfo(variant).eps))


@_case()
def _casts(call: Call) -> None:
    x = np.array([1e9, -1e9, np.nan, 2.9, -2.9, np.inf], "f4")
    got = call(lambda x: (x.astype("int8"), x.astype("uint32"), x.astype("bool")), x)
    small, large = [127, -128, 0, 2, -2, 127], [10**9, 0, 0, 2, 0, 2**32 - 1]
    _agree(got, (np.array(small, "i1"), np.array(large, "u4"), np.ones(6, bool)))


@_case("float32", "float64")
def _functions(call: Call, variant: str) -> None:
    x = np.array([*_EDGES, 1e-5, 0.3, -0.9, 20, 80], variant)

    def functions(x: Any) -> Any:
        return np.exp(x), np.log(x), np.log1p(x), np.tanh(x), np.sin(x)

    _agree(call(functions, x), functions(x), 8 * float(np.finfo(variant).eps))


@_case()
def _numbers(call: Call) -> None:
    x = _sample(5, "f4")
    _agree(call(lambda x, a, n: x * (1 - a) + n, x, 0.3, 2), x * (1 - 0.3) + 2)


@_case()
def _views(call: Call) -> None:
    def views(x: Any) -> Any:
        return x.transpose(2, 0, 1).reshape(6, -1)[::-2, 1:] + 1

    x = _sample((4, 5, 3), "i2")
    _agree(call(views, x), views(x))
    _agree(call(lambda x: topi.concatenate([x, -x], 1), x), np.concatenate([x, -x], 1))


@_case((0,), (1,), (_LONG,), (300, 3), (2, 700, 3), (3, 40, 1))
def _scan(call: Call, variant: tuple[int, ...]) -> None:
    x, axis = _sample(variant, "i4"), len(variant) // 2
    sums = np.cumsum(x, axis, "i4")
    _agree(call(lambda x: topi.cumsum(x, axis), x, out=0), sums)
    got = call(lambda x: topi.cumsum(x, axis, exclusive=True, reverse=True), x)
    _agree(got, x.sum(axis, "i4", keepdims=True) - sums)


def _compose(early: Any, late: Any) -> Any:
    return early[0] * late[0], late[0] * early[1] + late[1]


def _loop(gates: Any, values: Any) -> Any:
    states, h = np.empty_like(values), values.dtype.type(0)
    for t in range(len(values)):
        states[t] = h = gates[t] * h + values[t]
    return states


@_case()
def _scan_of_tuples_with_resets(call: Call) -> None:
    gates, values = _sample(_LONG, "u4") * 2 + 1, _sample(_LONG, "u4", 1)
    reset = np.arange(_LONG) % 5003 == 17
    got = call(
        lambda g, v, r: topi.scanop((g, v), _compose, (1, 0), 0, reset=r)[1], gates, values, reset
    )
    _agree(got, _loop(gates * ~reset, values))


@_case()
def _long_float32_sums(call: Call) -> None:
    x = np.full(_LONG, 0.1, "f4")
    x[0] = 2**24
    sums = np.cumsum(x, dtype="f8").astype("f4")
    _agree(call(lambda x: topi.cumsum(x), x), sums, 2**-23)
    _agree(call(lambda x: topi.sum(x), x), sums[-1], 2**-23)
    x[:] = 0
    x[[1, 2, 3, 4000, 8000, 8001]] = np.array([1, 1, -1, 1, -1, -1]) * 2.0**127  # Out and back.
    x[-3:] = np.inf, 1, -np.inf
    _agree(call(lambda x: topi.cumsum(x), x), np.cumsum(x, dtype="f8").astype("f4"))


@_case()
def _regrouping_makes_no_overflow(call: Call) -> None:
    gates, values = np.full(_LONG, 1e10, "f4"), np.zeros(_LONG, "f4")
    gates[-20:], values[-20:] = 0.5, 1
    got = call(lambda g, v: topi.scanop((g, v), _compose, (1, 0), 0)[1], gates, values)
    _agree(got, _loop(gates, values), 1e-6)
    x = np.full(_LONG, 2.0**100, "f4")
    x[:10], x[20:] = 2.0**-100, 1
    x[5000], x[5001:] = 0, 2.0**100
    _agree(call(lambda x: topi.cumprod(x), x), np.cumprod(x, dtype="f8").astype("f4"))


@_case((_LONG,), (7, 130), (0, 3))
def _reductions(call: Call, variant: tuple[int, ...]) -> None:
    x = _sample(variant, "i4")
    _agree(call(lambda x: topi.sum(x, 0), x), x.sum(0))
    if x.size:
        _agree(call(lambda x: topi.argmax(x, -1), x), x.argmax(-1))


@_case()
def _recurrence(call: Call) -> None:
    def step(h: Any, x: Any) -> Any:
        return (h * 3 + x) % 1001, h

    x = _sample((5, 200), "i4")
    h, history = np.zeros(5, "i4"), np.empty_like(x)
    for t in range(200):
        h, history[:, t] = step(h, x[:, t])
    _agree(call(lambda x: topi.recur(step, np.int32(0), x, axis=1), x), (h, history))


@_case((2, 2), (9, 40))
def _tensor_state(call: Call, variant: tuple[int, int]) -> None:
    def step(state: Any, x: Any) -> Any:
        k, v = x
        state = state // 2 + k[:, None] * (v - k @ state % 7)
        return state, state @ v

    k, v = (_sample((3, 5, n), "i4", n) for n in variant)
    first = _sample((3, *variant), "i4")
    last, history = first.copy(), np.empty_like(k)
    for b, t in np.ndindex(3, 5):
        last[b], history[b, t] = step(last[b], (k[b, t], v[b, t]))
    got = call(lambda s, k, v: topi.recur(step, s, (k, v), axis=1, loop_ndim=2), first, k, v)
    _agree(got, (last, history))


@_case()
def _keys(call: Call) -> None:
    gates, values = _sample(700, "u4") * 2 + 1, _sample(700, "u4", 1)
    keys, states = _sample(700, "i1", 2), np.empty_like(values)
    for key in np.unique(keys):
        states[keys == key] = _loop(gates[keys == key], values[keys == key])
    got = call(lambda g, v, k: topi.scanop((g, v), _compose, (1, 0), by=k)[1], gates, values, keys)
    _agree(got, states)
    totals = np.array([values[keys == key].sum() for key in range(6)])
    _agree(call(lambda v, k: topi.sum(v, by=k, num_groups=6), values, keys), totals)


@_case("fixed", "varying")
def _windows(call: Call, variant: str) -> None:
    x, lengths = _sample(700, "f4"), np.arange(700) * 7 % 50 + 1
    x[[100, 300, 500]] = np.nan, np.inf, -4e30  # Each must leave no trace in later windows.
    each = lengths if variant == "varying" else np.full(700, 20)
    sums = [x[max(t + 1 - n, 0) : t + 1].sum(dtype="f8") for t, n in enumerate(each)]
    got = call(lambda x, n: topi.cumsum(x, window=n if variant == "varying" else 20), x, lengths)
    _agree(got, np.array(sums, "f4"))


@_case()
def _complex_numbers(call: Call) -> None:
    gates = np.array([1, 1j, -1, -1j], "c8")[_sample(300, "i4") % 4]
    values = _sample(600, "f4").view("c8")
    got = call(lambda g, v: topi.scanop((g, v), _compose, (1, 0))[1], gates, values)
    _agree(got.view("f4"), _loop(gates, values).view("f4"))


@_case(0, _LONG)
def _compaction(call: Call, variant: int) -> None:
    x = _sample(variant, "i1")
    _agree(call(lambda x: topi.compact(x > 1, x), x), x[x > 1])


@_case()
def _bounds_checks(call: Call) -> None:
    x, at = _sample(7, "f4"), np.array([6, -7, 0])
    _agree(call(lambda x, at: x[at], x, at), x[at])
    for outside in (7, -8, 2**32, -(2**63)):
        try:
            call(lambda x, at: x[at], x, np.array([0, outside]))
        except BoundsError:
            continue
        raise AssertionError(f"the index {outside} raised no BoundsError")


@_case()
def _externs(call: Call) -> None:
    x = _sample((4, 6), "f4")
    got = call(lambda x: topi.argsort((x + 1) @ x.T) * 2, x)
    _agree(got, np.argsort((x + 1) @ x.T, kind="stable") * 2)


@_case()
def _gradient(call: Call) -> None:
    def loss(gates: Any, values: Any) -> Any:
        return topi.sum(topi.scanop((gates, values), _compose, (1, 0), 0)[1])

    gates, values = _sample(300, "f4") / 5, _sample(300, "f4", 1)
    behind = _loop(np.roll(gates[::-1], 1), np.ones(300, "f4"))[::-1]
    before = np.append(np.float32(0), _loop(gates, values)[:-1])
    got = call(lambda g, v: grad(loss, (0, 1))(g, v), gates, values)
    _agree(got, (behind * before, behind), 1e-5, 1e-5)
