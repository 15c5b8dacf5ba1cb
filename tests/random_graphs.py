"""Seeded random graphs over the operator library and a few user-defined operators.

`random_graph(seed)` gives a `Function` whose parameters' shapes use the sizes n and m, and
`random_inputs(function, seed, n, m)` arrays for it. Every graph runs for all n and m from 0 up.
"""

import math
import random

import attrs
import numpy as np

import opdef
import topi
from topi.ir import sizes
from topi.ir.dtypes import NAMES, is_float

_SHAPES = [("n", "m"), ("n", "m"), ("m", "n"), ("n",), ("m",), ("n", 3), (2, "n", "m"), (4, 1), ()]
_COMMON = ["float32", "float32", "float64", "int32", "int64"]
_MAX_ELEMENTS = 200_000  # At n = 1000 and m = 10.


@attrs.frozen
class Along:
    axis: int = opdef.attr(-1)
    reverse: bool = opdef.attr(False)


@opdef.define(attrs=Along)
def wrapping_affine(attrs, a, b):
    """A tuple scan that does not commute, and that is exact however it is grouped."""

    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    data = topi.cast(a, "int32") | 1, topi.cast(b, "int32")
    return topi.scanop(data, compose, (1, 0), attrs.axis, reverse=attrs.reverse)


@opdef.define(attrs=Along)
def segmented_total(attrs, x, starts):
    options = {"reverse": attrs.reverse, "reset": starts, "initial": 3, "return_final": True}
    return topi.cumsum(x, attrs.axis, "int64", **options)


@opdef.define(attrs=Along)
def bucket(attrs, x):
    def step(level, drop):
        level = topi.minimum(topi.maximum(level + drop, 0), 9)
        return level, level > 4

    return topi.recur(step, np.int32(0), topi.cast(x, "int32"), attrs.axis, attrs.reverse)


@opdef.define(attrs=Along)
def lagged(attrs, x):
    axis = attrs.axis % x.ndim

    def element(*at):
        earlier = (*at[:axis], at[axis] - 1, *at[axis + 1 :])
        return topi.where(at[axis] > 0, x[earlier], x[at])

    return topi.compute(x.shape, element)


@opdef.define(opaque=True)
def walled(x):
    return topi.maximum(x, topi.cast(1, x.dtype))


@opdef.define
def positives(x):
    return topi.compact(x > 0, x)


class _Builder:
    """Each rule makes a value, or a tuple of them, from `x` and others in the pool."""

    def __init__(self, seed, exact):
        self.rng, self.exact = random.Random(seed), exact
        self.choice = self.rng.choice
        shapes = [("n", "m"), *(self.choice(_SHAPES) for _ in range(self.rng.randint(0, 2)))]
        self.params = [opdef.var(f"x{k}", shape, self.dtype()) for k, shape in enumerate(shapes)]
        self.pool = list(self.params)

    def dtype(self):
        return self.choice(self.choice([_COMMON, NAMES]))

    def flag(self):
        return self.rng.random() < 0.35

    def axis(self, x):
        return self.rng.randrange(-x.ndim, x.ndim)

    def partner(self, x, broadcast=True):
        """A value whose shape is that of `x`, or is sure to broadcast to it."""

        def fits(y):
            if opdef.Any in y.shape or y.ndim > x.ndim:
                return y is x
            if not broadcast:
                return y.shape == x.shape
            return all(a == 1 or a == b for a, b in zip(y.shape[::-1], x.shape[::-1]))

        return self.choice([y for y in self.pool if fits(y)])

    def operand(self, x):
        if self.flag():
            return self.choice([0, 1, 2, 3, 0.0, 0.5, -1.5, np.float32(2), np.int8(-3)])
        return self.partner(x)

    def summable(self, x):
        """In an exact graph, floats whose sum is the same in any order."""
        return opdef.rint(opdef.clip(x, -8, 8)) if self.exact and is_float(x.dtype) else x

    def unary(self, x):
        names = [
            "abs",
            "sign",
            "negative",
            "square",
            "floor",
            "isnan",
            "logical_not",
            "bitwise_not",
        ]
        names += [] if self.exact else ["exp", "log1p", "tanh", "sqrt", "sigmoid", "sin"]
        return opdef.get_op(self.choice(names))(x)

    def binary(self, x):
        names = ["add", "subtract", "multiply", "maximum", "minimum"] * 2
        names += ["less", "equal", "remainder", "bitwise_xor", "right_shift", "logical_and"]
        names += [] if self.exact else ["divide", "floor_divide", "logaddexp", "copysign", "power"]
        return opdef.get_op(self.choice(names))(*self.rng.sample([x, self.operand(x)], 2))

    def cast(self, x):
        return x.astype(self.dtype())

    def where(self, x):
        return opdef.where(self.partner(x) > 0, x, self.operand(x))

    def constant(self, x):
        shape = [n if isinstance(n, int) else 1 for n in x.shape]
        values = np.arange(math.prod(shape), dtype="int16").reshape(shape)
        return x * (opdef.cumsum(opdef.const(values)).reshape(shape) % 5 - 2)

    def scan(self, x):
        names = ["cumsum", "cumsum", "cummax", "cummin"]
        names += [] if self.exact else ["cumprod", "logcumsumexp"]
        options = {name: self.flag() for name in ("exclusive", "reverse", "include_initial")}
        axis = None if self.flag() or not x.ndim else self.axis(x)
        return opdef.get_op(self.choice(names))(self.summable(x), axis, **options)

    def user(self, x):
        options = {"axis": self.axis(x), "reverse": self.flag()}
        calls = [
            lambda: wrapping_affine(x, self.partner(x), **options),
            lambda: segmented_total(x, self.partner(x) > 1, **options),
            lambda: bucket(x, **options),
            lambda: lagged(x, **options),
            lambda: walled(x),
        ]
        if not self.exact:
            calls += [lambda: opdef.linear_recurrence(x * 0.25, self.partner(x), **options)]
            calls += [lambda: opdef.softmax(x, options["axis"])]
        return self.choice(calls)()

    def reduction(self, x):
        axis, keepdims = self.axis(x), self.flag()
        if self.flag():
            filled = opdef.cummin(x, axis, include_initial=True)  # Never empty along the axis.
            return self.choice([opdef.max, opdef.argmax, opdef.argmin])(filled, axis, keepdims)
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        op = self.choice([opdef.sum, opdef.sum, opdef.mean] + [opdef.prod] * (not self.exact))
        return op(self.summable(x), axes, keepdims=keepdims)

    def view(self, x):
        def part():
            start, stop = (self.choice([None, None, 1, 2, -1, -3]) for _ in range(2))
            return slice(start, stop, self.choice([None, None, 2, -1, -3]))

        shape = self.rng.sample(x.shape, x.ndim)
        calls = [
            lambda: x[tuple(part() for _ in range(self.rng.randint(1, x.ndim)))],
            lambda: x[..., None, part()],
            lambda: opdef.transpose(x, self.rng.sample(range(x.ndim), x.ndim)),
            lambda: opdef.flip(x, self.axis(x)),
            lambda: x.reshape(-1),
            lambda: opdef.split(x, (1, 3), self.axis(x)),
        ]
        if opdef.Any not in x.shape:
            calls += [lambda: x.reshape(shape), lambda: opdef.broadcast_to(x, (2, *x.shape))]
        return self.choice(calls)()

    def join(self, x):
        others = [self.partner(x, broadcast=False) for _ in range(self.rng.randint(1, 2))]
        return opdef.concatenate([x, *others], None if self.flag() else self.axis(x))

    def selection(self, x):
        axis = self.axis(x)
        order = opdef.argsort(self.partner(x, broadcast=False), axis)
        calls = [
            lambda: opdef.take_along_axis(x, order, axis),
            lambda: opdef.nonzero(x),
            lambda: opdef.nonzero(x, size=5),
            lambda: opdef.unique(x, self.flag(), self.flag()),
            lambda: positives(x),
        ]
        return self.choice(calls)()

    def grow(self):
        x = self.choice(self.pool[-3:] if self.rng.random() < 0.7 else self.pool)
        rules = [self.unary, self.cast, self.where, self.constant, *[self.binary, self.scan] * 2]
        if x.ndim:
            rules += [self.user, self.view] * 2 + [self.reduction, self.join, self.selection]
        try:
            value = self.choice(rules)(x)
            values = list(value) if isinstance(value.checked_type, opdef.TupleType) else [value]
        except opdef.TypeInferenceError:
            return  # Such as ~ of a float.
        self.pool += [y for y in values if y.ndim <= 4 and _elements(y) <= _MAX_ELEMENTS]


def _elements(x):
    values = {sizes.as_atom(opdef.size("n")): 1000, sizes.as_atom(opdef.size("m")): 10}
    return math.prod(10_000 if n is opdef.Any else sizes.evaluate(n, values) for n in x.shape)


def random_graph(seed, nodes=10, exact=False):
    """A function with a tuple of results. If `exact`, every target gives the same values."""
    builder = _Builder(seed, exact)
    while len(builder.pool) < len(builder.params) + nodes:
        builder.grow()
    others = builder.rng.sample(builder.pool, builder.rng.randint(0, 2))
    return opdef.Function(builder.params, (builder.pool[-1], builder.pool[-2], *others))


def random_inputs(function, seed, n, m):
    """Arrays for `function`. A few floats are infinite, NaN or -0.0."""
    rng, arrays = np.random.default_rng(seed), []
    for param in function.params:
        shape = [k if isinstance(k, int) else {"n": n, "m": m}[str(k)] for k in param.shape]
        values = np.asarray(rng.integers(-4, 5, shape))
        if is_float(param.dtype):
            odd = rng.choice([np.nan, np.inf, -np.inf, -0.0] if seed % 4 == 0 else [-0.0], shape)
            values = np.where(rng.random(shape) < 0.05, odd, values * rng.random(shape))
        arrays.append(np.asarray(values > 0 if param.dtype == bool else values).astype(param.dtype))
    return arrays
