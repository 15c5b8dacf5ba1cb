"""What the built-ins should give, in plain NumPy, where no one function of NumPy says it.

They use nothing of `topi`, so that `opdef.check` can judge it independently.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import numpy as np

Reference = Callable[..., Any]


def by_keyword(fn: Reference) -> Reference:
    """Adapt `fn` to be called as a compute is. It gets the inputs, and each attr as a keyword."""
    return lambda options, *xs, **named: fn(*xs, **named, **attrs.asdict(options, recurse=False))


def in_float64(fn: Reference) -> Reference:
    """`fn`, with its positional arguments in double precision."""
    return lambda *xs, **named: fn(*map(_doubled, xs), **named)


def _doubled(x: Any) -> Any:
    return np.asarray(x, "complex128" if np.iscomplexobj(x) else "float64")


def _is_exact(x: Any) -> bool:
    return np.asarray(x).dtype.kind in "biu"


def _wide(x: Any) -> Any:
    """Widen floats to float64, as NumPy cannot sort a NaN of bfloat16. Leave integers alone."""
    return np.asarray(x) if _is_exact(x) else _doubled(x)


def cast(x: Any, dtype: Any) -> Any:
    if _is_exact(x) or dtype.kind not in "iu":
        return np.asarray(x).astype(dtype)
    info, x = np.iinfo(dtype), np.nan_to_num(np.asarray(x, "float64"))
    return np.where(x >= info.max, dtype.type(info.max), np.maximum(x, info.min).astype(dtype))


def sign(x: Any, propagate_nan: bool) -> Any:
    signs = np.sign(np.asarray(x, "float64"))
    return signs if propagate_nan else np.nan_to_num(signs)


def reciprocal(x: Any) -> Any:
    return np.where(x == 0, 0, np.reciprocal(x)) if _is_exact(x) else np.reciprocal(x)


def power(a: Any, b: Any) -> Any:
    if not (_is_exact(a) and _is_exact(b)):
        return np.power(a, b)
    return np.power(a, np.where(b < 0, b & 1, b)) * ((b >= 0) | (abs(a) == 1))


def clip(x: Any, low: Any, high: Any) -> Any:
    return x if low is None and high is None else np.clip(x, low, high)


positive = stop_gradient = np.copy
erf = np.vectorize(math.erf, otypes=[float])
lgamma = np.vectorize(
    lambda x: math.inf if x <= 0 == x % 1 or x > 2.5e305 else math.lgamma(x), otypes=[float]
)
rsqrt = in_float64(lambda x: 1 / np.sqrt(x))
logsumexp = partial(np.logaddexp.reduce, dtype="float64")
softplus = in_float64(lambda x: np.logaddexp(x, 0))
sigmoid = in_float64(lambda x: np.exp(-softplus(-x)))
silu = in_float64(lambda x: x * sigmoid(x))


def statistic(fn: Reference) -> Reference:
    """`numpy.mean`, `numpy.var` or `numpy.std`, in double precision."""

    def reference(x: Any, dtype: Any, **named: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):  # Of too few elements.
            result = fn(_doubled(x), **named)
        return result if dtype is None else cast(result, dtype)

    return reference


def _identity(value: Any, dtype: Any) -> Any:
    """`value` in `dtype`, where an infinity is the dtype's extreme: of bools, -inf is False."""
    return cast(value > 0 if dtype.kind == "b" else value, dtype)


def by_groups(fn: Reference, empty: Any) -> Reference:
    """Extend the reduction `fn` to take `by`. A group with no elements gives `empty`."""

    def reference(x: Any, num_groups: Any, by: Any = None, **named: Any) -> Any:
        if by is None:
            return fn(x, **named)
        (axis,), by = np.ravel(named["axis"]), np.asarray(by)
        if np.any(by >= num_groups):
            raise IndexError("a key is num_groups or more")
        x, by = (x, by) if by.ndim == 1 else np.broadcast_arrays(x, by)
        rows = np.ravel(x) if axis is None else np.moveaxis(x, axis, -1)
        keys = by.ravel() if axis is None or by.ndim == 1 else np.moveaxis(by, axis, -1)
        total = partial(fn, **named | {"axis": 0, "keepdims": False})
        blank = _identity(empty, np.asarray(total(np.zeros(1, x.dtype))).dtype)
        result = np.full((*rows.shape[:-1], num_groups), blank)
        for *at, key in np.ndindex(result.shape):
            own = rows[*at][np.broadcast_to(keys, rows.shape)[*at] == key]
            result[*at, key] = total(own) if own.size else blank
        return np.moveaxis(result, -1, axis or 0)

    return reference


def log_softmax(x: Any, axis: int) -> Any:
    x = x - np.max(x.astype("float64"), axis, keepdims=True, initial=-np.inf)
    return x - logsumexp(x, axis, keepdims=True)


def scan(ufunc: np.ufunc, identity: float) -> Reference:
    """The reference of the scan by `ufunc`. An infinite `identity` is the dtype's extreme."""

    def reference(options: Any, data: Any) -> Any:
        x = _wide(data if options.dtype is None else cast(data, options.dtype))
        if ufunc is np.logaddexp:
            x = x.astype("float64")
        elif x.dtype == bool and options.dtype is None and math.isfinite(identity):
            x = x.astype("int64")
        axis, step = options.axis or 0, -1 if options.reverse else 1
        x = np.moveaxis(x.ravel() if options.axis is None else x, axis, 0)[::step]
        first = np.full((1, *x.shape[1:]), _identity(float(identity), x.dtype))
        result = np.concatenate([first, ufunc.accumulate(x, 0, x.dtype)])
        if not options.include_initial:
            result = result[:-1] if options.exclusive else result[1:]
        return np.moveaxis(result[::step], 0, axis)

    return reference


def linear_recurrence(a: Any, b: Any, initial: Any, axis: int, reverse: bool) -> Any:
    a, b = np.broadcast_arrays(a, b)
    h = b.astype(np.result_type(a, b, *([] if initial is None else [initial])))
    gates, states = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in (a, h))
    for t in range(initial is None, len(states)):
        states[t] += gates[t] * (states[t - 1] if t else initial)
    return h


def pad(x: Any, pad_width: Any, mode: Any, constant_values: Any) -> Any:
    border = {"constant_values": constant_values} if mode == "constant" else {}
    return np.pad(x, pad_width, mode, **border)


def nonzero(x: Any, size: int | None, fill_value: int) -> Any:
    rows = np.argwhere(x != 0)
    if size is None:
        return rows
    return np.concatenate([rows, np.full((size, rows.shape[1]), fill_value)])[:size]


def unique(x: Any, is_sorted: bool, return_counts: bool) -> Any:
    flat = _wide(x).ravel()
    values, first, inverse, counts = np.unique(flat, True, True, True)
    order = np.arange(len(first)) if is_sorted else np.argsort(first)
    results = values[order], first[order], np.argsort(order)[inverse], counts[order]
    return results[: 3 + return_counts]


def argsort(x: Any, axis: int | None) -> Any:
    return np.argsort(_wide(x), axis, "stable")


def sort(x: Any, axis: int | None) -> Any:
    return np.sort(_wide(x), axis)


def scatter(x: Any, indices: Any, updates: Any, axis: int, reduce: str | None) -> Any:
    result = np.array(x, "float64" if x.dtype.kind in "fV" else x.dtype)
    index = list(np.indices(x.shape, sparse=True))
    index[axis] = indices
    places = tuple(np.broadcast_arrays(*index))
    values = np.broadcast_to(np.asarray(updates).astype(x.dtype), places[0].shape)
    for at in np.ndindex(values.shape):
        place = tuple(p[at] for p in places)
        result[place] = getattr(np, reduce)(result[place], values[at]) if reduce else values[at]
    return result


def bincount(x: Any, weights: Any, minlength: int) -> Any:
    return np.bincount(x.astype("int64"), None if weights is None else _doubled(weights), minlength)


def searchsorted(a: Any, v: Any, side: Any) -> Any:
    """Apply `numpy.searchsorted` to each row of `a`. Raise if a row is not sorted."""
    a, v = (x.astype("f8") if x.dtype.kind == "V" else x for x in (a, np.asarray(v)))
    if not np.array_equal(a, np.sort(a), equal_nan=True):
        raise ValueError("a must ascend")
    if a.ndim == 1:
        return np.asarray(np.searchsorted(a, v, side), "int64")
    by_row = np.vectorize(partial(np.searchsorted, side=side), ["int64"], signature="(n),(m)->(m)")
    return by_row(a, v)


def topk(x: Any, k: int, axis: int, largest: bool) -> Any:
    ranks = np.unique(_wide(x), return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


def conv(x: Any, w: Any, strides: Any, padding: Any, dilations: Any, groups: int) -> Any:
    rank, wide = x.ndim - 2, np.result_type(_wide(x), _wide(w))
    steps, gaps = (np.broadcast_to(n, rank) for n in (strides, dilations))
    widths = np.resize(padding, (2, rank)).T
    padded = np.pad(x.astype(wide), [(0, 0), (0, 0), *widths])
    spans = (np.array(w.shape[2:]) - 1) * gaps + 1
    windows: Any = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    windows = windows[(..., *(slice(None, None, n) for n in (*steps, *gaps)))]
    axes = [1, *range(-rank, 0)]
    pairs = zip(np.split(windows, groups, 1), np.split(w.astype(wide), groups))
    parts = [np.tensordot(some, filters, (axes, axes)) for some, filters in pairs]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1)


softmax = in_float64(lambda x, axis: np.exp(log_softmax(x, axis)))
relu = partial(np.maximum, False)
gelu = in_float64(lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))))
log_sigmoid = in_float64(lambda x: -np.logaddexp(-x, 0))
solve, cholesky = in_float64(np.linalg.solve), in_float64(np.linalg.cholesky)
solve_triangular = in_float64(lambda a, b, lower: solve((np.tril if lower else np.triu)(a), b))


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Any:
    values = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
    return values if dtype is None else cast(values, dtype)


def norm(x: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    if ord in (None, "fro"):
        return np.sqrt(np.sum(np.abs(_doubled(x)) ** 2, axis, keepdims=keepdims))
    return np.linalg.norm(_doubled(x), ord, axis, keepdims)


def _fractions(seed: Any, shape: tuple[int, ...], dtype: Any) -> list[Any]:
    """Two uniform numbers for each seed and position, from the four words of Philox4x32-10."""
    key = np.asarray(seed).astype("uint64").reshape(*np.shape(seed), *[1] * len(shape), 1)
    counter = np.arange(math.prod(shape), dtype="uint64").reshape(*shape, 1)
    b, a, k1, k0, c, d = *np.divmod(counter, 2**32), *np.divmod(key, 2**32), 0 * key, 0 * key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    count = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}[dtype.name]
    return [((x << 32 | y) >> 64 - count)[..., 0] / 2**count for x, y in ((a, b), (c, d))]


def random_uniform(seed: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return _fractions(seed, shape, dtype)[0]


def random_normal(seed: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    u, v = _fractions(seed, shape, np.promote_types(dtype, "float32"))
    return np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)
