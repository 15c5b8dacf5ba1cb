"""Seeded random graphs over the operator library and a few user-defined operators.

`random_graph(seed)` gives a `Function` whose parameters' shapes use the sizes n and m, and
`random_inputs(function, seed, n, m)` arrays for it. Every graph runs for all n and m from 0 up.
No result that may differ in its last bits reaches a comparison, an index or the like.
"""

import math
import random

import ml_dtypes
import numpy as np
import random_control as control
import random_operators as users

import opdef
from opdef.graph.expr import Call, Tuple
from opdef.graph.nodes import nodes
from topi.ir import sizes
from topi.ir.dtypes import NAMES, is_complex, is_float

_SHAPES = [("n", "m"), ("n", "m"), ("m", "n"), ("n",), ("m",), ("n", 3), (2, "n", "m"), (4, 1), ()]
_COMMON = ["float32", "float32", "float64", "float64", "int32", "int64", "complex64", "complex128"]
_INTEGERS = ["int64", "int64", "int32", "int16", "int8"]
_CORE_SIZES = [(2, 3), (3, 3), (4, 9), (17, 5), (2, 33), (16, 16), (1, 4)]
_MAX_ELEMENTS = 400_000  # At n = 1000 and m = 10.
_SMOOTH = ["exp", "log1p", "tanh", "rsqrt", "sigmoid", "sin", "softplus", "silu"]
_ROUNDING = {
    *_SMOOTH, "logaddexp", "power", "cumsum", "cumprod", "logcumsumexp", "linear_recurrence",
    "sum", "prod", "mean", "variance", "logsumexp", "softmax", "log_softmax", "scatter", "bincount",
    "any_scan", "any_total", "any_recurrence", "matmul", "einsum", "conv", "any_product",
    "any_cosines", "any_halving", "any_branch", "ragged_sums", "any_layer", "setitem",
}  # fmt: skip


def dtypes_of(x):
    type_ = x.checked_type
    return [t.dtype for t in (type_.fields if isinstance(type_, opdef.TupleType) else [type_])]


def rounds(x):
    """Whether the call `x` may differ from NumPy in its last bits."""
    if not isinstance(x, Call) or not any(map(is_float, dtypes_of(x))):
        return False
    return x.op.name in _ROUNDING or any(is_complex(t) for y in x.operands for t in dtypes_of(y))


def is_exact(x):
    return not any(map(rounds, nodes(x)))


def elements(x, n, m):
    """The most elements that the tensor `x` has at these sizes."""
    values = {sizes.as_atom(opdef.size("n")): n, sizes.as_atom(opdef.size("m")): m}
    return math.prod(n * m if k is opdef.Any else sizes.evaluate(k, values) for k in x.shape)


def _is_plain(shape):
    return all(isinstance(k, int) or str(k) in "nm" for k in shape)


def _tame(x, bound=8):
    return opdef.clip(x, -bound, bound) if x.dtype.kind in "fV" else x


def _gate(x):
    """Factors whose products neither overflow nor, in integers, come to 0."""
    return x / (1 + abs(x)) if is_float(x.dtype) else x | 1


class _Builder:
    """Each rule makes a value, or a tuple of them, from `x` and others in the pool."""

    def __init__(self, seed, dtypes):
        self.rng, self.dtypes, self.params = random.Random(seed), dtypes, []
        self.choice = self.rng.choice
        shapes = [("n", "m"), *(self.choice(_SHAPES) for _ in range(self.rng.randint(0, 2)))]
        self.pool = [self.param(shape, self.dtype()) for shape in shapes]

    def param(self, shape, dtype, bounds=""):
        self.params.append(opdef.var(f"x{len(self.params)}{bounds}", shape, dtype))
        return self.params[-1]

    def dtype(self):
        return self.choice(self.choice([_COMMON, _COMMON, self.dtypes]))

    def flag(self):
        return self.rng.random() < 0.35

    def flags(self, *names):
        return {name: self.flag() for name in names}

    def axis(self, x):
        return self.rng.randrange(-x.ndim, x.ndim)

    def partner(self, x, broadcast=True, exact=False):
        """A value whose shape is that of `x`, or is sure to broadcast to it."""

        def fits(y):
            if opdef.Any in y.shape or y.ndim > x.ndim:
                return y is x
            if not broadcast:
                return y.shape == x.shape
            return all(a == 1 or a == b for a, b in zip(y.shape[::-1], x.shape[::-1]))

        return self.choice([y for y in self.pool if fits(y) and (not exact or is_exact(y))] or [x])

    def operand(self, x, exact=False):
        if self.flag():
            return self.choice([0, 1, 2, 3, 0.0, 0.5, -1.5, np.float32(2), np.int8(-3)])
        return self.partner(x, exact=exact)

    def thinned(self, shape, axis=None):
        return [1 if self.rng.random() < 0.2 and k != axis else n for k, n in enumerate(shape)]

    def integers(self, x, axis, low, high, ndim=None):
        """Integers from `low` up to `high`, 1-D along `axis` or else with `ndim` axes of `x`."""
        axis, dtype = axis % x.ndim, self.choice(_INTEGERS[: 5 if high < 128 else 3])
        shape = self.thinned(x.shape[:ndim], axis) if ndim else [x.shape[axis]]
        if _is_plain(shape) and not self.flag():
            return self.param(shape, dtype, f" {low} {high}")
        at = opdef.arange_like(x, axis)
        mixed = (at * at * 7 + at) // self.choice([3, 50])
        if ndim:
            mixed = mixed[(..., *[None] * (ndim - 1 - axis))][(*[None] * axis, ...)]
            mixed = mixed + opdef.arange_like(x, ndim - 1) * 5
        return (mixed % (high - low) + low).astype(dtype)

    def keys(self, x, axis, low=-1, high=None):
        high = self.choice([2, 5, 40, 5000]) if high is None else high
        return self.integers(x, axis, low, high, self.choice([None, x.ndim]))

    def modifiers(self, x, axis):
        """Keys, a window, both or neither."""
        window = self.choice([1, 2, 3, 8, 21, 100, 1000])
        window = self.keys(x, axis, 1, window + 2) if self.flag() else window
        by = self.keys(x, axis)
        given = {"by": by > 0 if self.rng.random() < 0.1 else by, "window": window}
        return {name: value for name, value in given.items() if self.rng.random() < 0.4}

    def timed(self, x, axis, options):
        """`options` with times, if they have one window and look back from each element."""
        if not isinstance(options.get("window"), int) or options["exclusive"] or options["reverse"]:
            return options
        steps = self.integers(x, axis, 0, self.choice([2, 9]))
        return options | {"times": opdef.cumsum(steps, dtype="int64")}

    def widened(self, x, core, dtype):
        """Values with the axes of `x`, or some of length 1, and then the axes `core`."""
        if _is_plain(x.shape) and self.flag():
            return _tame(self.param([*self.thinned(x.shape), *core], dtype), 2)
        ramp = np.cos(np.arange(math.prod(core)) + self.rng.randrange(9)).reshape(core)
        ramp = (ramp if is_float(np.dtype(dtype)) else 3 * ramp).astype(dtype)
        own = x if is_complex(np.dtype(dtype)) else opdef.real(x)
        return _tame(own.astype(dtype), 2)[(..., *[None] * len(core))] * ramp

    def unary(self, x):
        name = self.choice(["abs", "negative", "square", "conj", "real", "imag", *_SMOOTH])
        if name in ("log1p", "rsqrt"):
            x = abs(x) + 0.5
        elif name in _SMOOTH:
            x = _gate(x) if is_complex(x.dtype) else opdef.clip(x, -8, 8)
        return opdef.get_op(name)(x)

    def binary(self, x):
        name = self.choice(["add", "subtract", "multiply", "maximum", "minimum", "logaddexp"])
        calls = [
            *[lambda: opdef.get_op(name)(*self.rng.sample([x, self.operand(x)], 2))] * 4,
            lambda: x / (opdef.square(abs(self.partner(x)) * 1.0) + 0.5),
            lambda: (abs(_tame(x * 1.0)) + 0.5) ** opdef.tanh(opdef.real(self.partner(x))),
            lambda: x + 1j * self.partner(x),
        ]
        return self.choice(calls)()

    def cast(self, x):
        dtype = self.dtype()
        x = x if dtype.startswith("complex") else opdef.real(x)
        return x.astype(dtype if is_exact(x) or "float" in dtype or "complex" in dtype else "f8")

    def constant(self, x):
        shape = [n if isinstance(n, int) else 1 for n in x.shape]
        values = np.arange(math.prod(shape), dtype="int16").reshape(shape)
        return x * (opdef.cumsum(opdef.const(values), dtype="int16").reshape(shape) % 5 - 2)

    def stepwise(self, x):
        """What is not continuous in `x`."""
        unary = ["sign", "floor", "isnan", "logical_not", "bitwise_not"]
        binary = ["less", "equal", "remainder", "floor_divide", "bitwise_xor", "right_shift"]
        calls = [
            lambda: opdef.get_op(self.choice(unary))(x),
            lambda: opdef.get_op(self.choice(binary))(x, self.operand(x, exact=True)),
            lambda: opdef.where(x > 0, self.partner(x), self.operand(x)),
        ]
        return self.choice(calls)()

    def scan(self, x):
        name = self.choice(["cumsum", "cumsum", "cummax", "cummin", "cumprod", "logcumsumexp"])
        x = _gate(x) if name == "cumprod" else x
        axis = None if self.rng.random() < 0.2 else self.axis(x)
        options = self.flags("exclusive", "reverse")
        if name in ("cumsum", "cumprod") and x.dtype.kind in "iu":
            options["dtype"] = x.dtype  # So that it wraps as NumPy's does.
        given = {} if axis is None else self.modifiers(x, axis)
        if self.rng.random() < 0.15:
            return opdef.linear_recurrence(_gate(x), _tame(self.partner(x)), axis=axis or 0)
        options |= given or self.flags("include_initial")
        return opdef.get_op(name)(x, axis, **self.timed(x, axis, options))

    def fold(self, x):
        """A user's scan or reduction, of scalars, vectors or matrices."""
        body, axis = self.choice([*users.BINOPS]), self.rng.randrange(x.ndim)
        body = "add" if body == "last" and not is_exact(x) else body
        x = _tame(x.astype("int32") if x.dtype == bool else x)
        cored = body in ("gated", "matrix") or self.rng.random() < 0.15
        if body == "matrix":
            square, eye = self.widened(x, (3, 3), x.dtype), np.eye(3, dtype="int8")
            square = _gate(square) * 0.1 + eye * 0.7 if is_float(x.dtype) else square * 2 + eye
            data = [square.astype(x.dtype) + opdef.zeros_like(x)[..., None, None]]
        elif body == "gated":
            data = [_gate(x), self.widened(x, self.choice(_CORE_SIZES)[:1], x.dtype)]
        else:
            data = [_gate(x), x] if body == "affine" else [x]
        options = {"body": body, "axis": axis, "loop_ndim": x.ndim if cored else None}
        if self.flag():
            groups = self.choice([1, 3, 40])
            keyed = {"by": self.keys(x, axis, -1, groups), "num_groups": groups}
            return users.any_total(data, **options, **keyed if self.rng.random() < 0.6 else {})
        options |= self.modifiers(x, axis) | self.flags("exclusive", "reverse")
        if self.flag():
            options["reset"] = self.integers(x, axis, 0, self.choice([3, 100]), x.ndim) == 0
        if self.flag() and "window" not in options:
            options["initial"] = _tame(self.param((), x.dtype))
        options = options if "reset" in options else self.timed(x, axis, options)
        return users.any_scan(data, **options)

    def recurrence(self, x):
        """A random step, of scalars or of tensors."""
        if not _is_plain(x.shape):
            return ()
        seed, axis = self.rng.randrange(10**6), self.rng.randrange(x.ndim)
        loop_ndim, dtype = self.choice([None, x.ndim, x.ndim]), self.choice(["float32", "float64"])
        size, rest = dict(zip("KV", self.choice(_CORE_SIZES))), x.shape[:axis] + x.shape[axis + 1 :]
        start = [
            _tame(self.param([*self.thinned(rest), *map(size.get, core)], dtype), 1)
            for core in users.state_cores(seed, loop_ndim)
        ]
        data = [self.integers(x, axis, -2, 9, x.ndim), _tame(opdef.real(x).astype(dtype), 2)]
        data += [self.widened(x, [n], dtype) for n in size.values() if loop_ndim]
        square = _tame(self.param([size["K"]] * 2, dtype), 1)
        by = self.keys(x, axis) if self.flag() else None
        options = {"body": seed, "axis": axis, "reverse": self.flag(), "loop_ndim": loop_ndim}
        if by is None and self.flag():
            lengths = self.param(self.thinned(rest), "int64", " 0 99")
            options["length"] = lengths % (opdef.shape_of(x)[axis] + 1)
        return users.any_recurrence(start, data, square, by=by, **options)

    def layer(self, x):
        """A matrix recurrence that can run in chunks, with a series for each row of `x`."""
        if x.ndim != 2 or not _is_plain(x.shape):
            return ()
        dtype, (k, v) = (
            self.choice(["float32", "float64"]),
            self.choice([(16, 16), (32, 8), (3, 5)]),
        )
        gate = _gate(opdef.real(x).astype(dtype))
        vectors = [self.widened(x, [n], dtype) + 0 * gate[..., None] for n in (k, v, k, v)]
        data = [gate, *(_gate(y) for y in vectors[:3]), vectors[3]]
        start = _tame(self.param([x.shape[0], k, v], dtype), 1)
        return control.any_layer(start, data, body=self.rng.randrange(10**6), reverse=self.flag())

    def product(self, x):
        """A sum of products in one of its spellings, or a product of another semiring."""
        if not _is_plain(x.shape) or x.dtype == bool:
            return ()
        x, width = _tame(x), self.choice([1, 3, 20, 70])
        w = _tame(self.param([width, x.shape[-1]], x.dtype))
        calls = [
            lambda: x @ w.T,
            lambda: opdef.einsum("...k,jk->j...", x, w),
            lambda: opdef.sum(x[..., None, :] * w, -1),
        ]
        if x.ndim == 2 and not is_complex(x.dtype):
            groups, body = self.choice([1, 2]), self.choice([*control.SEMIRINGS])
            filters = _tame(self.param([2 * width, 2 // groups, 3, 2], x.dtype))
            options = {"strides": self.choice([1, 2]), "padding": 2, "groups": groups}
            calls += [
                lambda: x.T @ (self.widened(x.sum(1), [width], x.dtype) + x[:, :1].sum(1)[:, None]),
                lambda: control.any_product(*(self.padded(y, 1, 1) for y in (x, w)), body=body),
                lambda: opdef.conv(opdef.stack([x, -x])[None], filters, **options),
            ]
        return self.choice(calls)()

    def control(self, x):
        """Loops that end, branches and ragged rows. Integers decide, so rounding does not."""
        x = _tame(opdef.real(x).astype(self.choice(["float32", "float64"])))
        counts, one = self.integers(x, 0, 0, 9, x.ndim), self.param((), "int32", " 0 4")
        starts = self.integers(x, 0, 0, 9999).astype("int64") % opdef.shape_of(x)[0]
        calls = [
            lambda: control.any_cosines(x, counts),
            lambda: control.any_halving(x, one),
            lambda: control.any_branch(x, self.choice([counts, one]) % 2),
            lambda: control.ragged_sums(x, starts, self.integers(x, 0, 0, 40).astype("int64")),
        ]
        return self.choice(calls)()

    def rows(self, x):
        """Reductions, and maps over the same rows, as chains have."""
        axis = -1 if self.rng.random() < 0.7 else self.axis(x)
        x = _tame(x if is_float(x.dtype) else x.astype("float32"))
        centred = x - opdef.mean(x, axis, keepdims=True)
        squares = opdef.mean(opdef.square(abs(centred)), axis, keepdims=True)
        calls = [
            lambda: self.choice([opdef.softmax, opdef.log_softmax])(x, axis),
            lambda: centred * opdef.rsqrt(squares + 0.5) * self.operand(x) + self.operand(x),
            lambda: opdef.cumsum(opdef.softmax(centred, axis), axis),
            lambda: x / (1 + opdef.variance(x, axis, keepdims=True)),
        ]
        return self.choice(calls)()

    def reduction(self, x):
        op = self.choice([opdef.sum, opdef.sum, opdef.mean, opdef.prod, opdef.variance])
        axis, groups = self.axis(x), self.choice([1, 3, 40])
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        x = _gate(x) if op is opdef.prod else x
        extremes = [opdef.max, opdef.min, *[opdef.argmax, opdef.argmin] * is_exact(x)]
        calls = [
            lambda: op(x, axes, keepdims=self.flag()),
            lambda: opdef.logsumexp(x, axes, self.flag()),
            lambda: self.choice(extremes)(self.padded(x, axis, 1), axis, self.flag()),
            lambda: self.choice([op, op, opdef.max, opdef.min])(
                x, axis, by=self.keys(x, axis, -1, groups), num_groups=groups
            ),
        ]
        return self.choice(calls)()

    def padded(self, x, axis, count):
        return opdef.pad(x, tuple((0, count * (k == axis % x.ndim)) for k in range(x.ndim)))

    def view(self, x):
        def part():
            start, stop = (self.choice([None, None, 1, 2, -1, -3]) for _ in range(2))
            return slice(start, stop, self.choice([None, None, 2, -1, -3]))

        axis, others = self.axis(x), [self.partner(x, False) for _ in range(self.rng.randint(1, 2))]
        calls = [
            lambda: x[tuple(part() for _ in range(self.rng.randint(1, x.ndim)))],
            lambda: x[..., None, part()],
            lambda: opdef.transpose(x, self.rng.sample(range(x.ndim), x.ndim)),
            lambda: opdef.flip(x, axis),
            lambda: opdef.roll(x, self.choice([1, -3]), axis),
            lambda: opdef.diff(x, axis=axis),
            lambda: x.reshape(-1),
            lambda: opdef.split(x, (1, 3), axis),
            lambda: opdef.concatenate([x, *others], None if self.flag() else axis),
            lambda: opdef.stack([x, *others], axis),
            lambda: users.lagged(x, axis=axis),
            lambda: users.walled(x),
        ]
        if opdef.Any not in x.shape:
            shape = self.rng.sample(x.shape, x.ndim)
            calls += [lambda: x.reshape(shape), lambda: opdef.broadcast_to(x, (2, *x.shape))]
        return self.choice(calls)()

    def indexing(self, x):
        axis = self.axis(x)
        places = self.integers(x, axis, 0, self.choice([3, 9999]), x.ndim)
        places = places % opdef.shape_of(x)[axis] - self.flag()
        rows = self.integers(x, 0, 0, 9999).astype("int64") % opdef.shape_of(x)[0]
        how = self.choice([None, "add", "multiply", "maximum", "minimum"])
        updates = self.partner(x, False)
        updates = updates if updates.dtype == x.dtype and not self.flag() else x * 2
        calls = [
            lambda: opdef.take_along_axis(x, places, axis),
            lambda: opdef.scatter(x, places, _gate(updates) if how else updates, axis, how),
            lambda: getattr(x.at[rows], self.choice(["set", "add", "max"]))(_gate(updates)),
            lambda: x.at[1::2].add(updates[1::2]),
            lambda: opdef.bincount(self.integers(x, 0, 0, 40), x if x.ndim == 1 else None),
        ]
        return self.choice(calls)()

    def selection(self, x):
        axis, k = self.axis(x), self.choice([1, 3, 20])
        rows, side = opdef.sort(self.partner(x, False, exact=True)), self.choice(["left", "right"])
        calls = [
            lambda: opdef.take_along_axis(self.partner(x, False), opdef.argsort(x, axis), axis),
            lambda: opdef.topk(self.padded(x, axis, k), k, axis, self.flag()),
            lambda: opdef.searchsorted(rows, x, side),
            lambda: opdef.nonzero(x, size=self.choice([None, 5])),
            lambda: opdef.unique(x, self.flag(), self.flag()),
            lambda: users.positives(x),
        ]
        return self.choice(calls)()

    def grow(self):
        """Whether a rule that was picked at random has added to the pool."""
        x = self.choice(self.pool[-2:] if self.rng.random() < 0.8 else self.pool)
        rules = [self.unary, self.cast, self.constant, *[self.binary] * 2]
        rules += [self.stepwise] * is_exact(x)
        if x.ndim:
            rules += [self.scan, self.fold, self.view, self.reduction] * 2
            rules += [self.recurrence, self.rows, self.indexing, *[self.selection] * is_exact(x)]
            rules += [self.product, self.control] * 2 + [self.layer]
        try:
            value = self.choice(rules)(x)
            many = isinstance(value, tuple) or isinstance(value.checked_type, opdef.TupleType)
        except opdef.TypeInferenceError:
            return False  # Such as ~ of a float.
        fit = [y for y in (value if many else [value]) if y.ndim <= 4]
        fit = [y for y in fit if elements(y, 1000, 10) <= _MAX_ELEMENTS]
        self.pool += fit
        return bool(fit)


def random_graph(seed, rules=6, dtypes=NAMES):
    """A function with a tuple of results, made by so many `rules` of a few calls each."""
    builder = _Builder(seed, [*dtypes])
    while rules:
        rules -= builder.grow()
    others = builder.rng.sample(builder.pool, builder.rng.randint(0, 2))
    body = Tuple([builder.pool[-1], builder.pool[-2], *others])
    used = set(nodes(body))
    return opdef.Function([x for k, x in enumerate(builder.params) if x in used or not k], body)


def _odd(dtype, kind):
    """The rare values of a float input."""
    info = ml_dtypes.finfo(dtype)
    extreme = [float(x) * sign for x in (info.max / 4, info.smallest_normal) for sign in (1, -1)]
    return [np.nan, np.inf, -np.inf] if kind % 4 == 0 else extreme if kind == 2 else [-0.0]


def random_inputs(function, seed, n, m, ties=True):
    """Arrays for `function`. With `ties` many floats are 0, and some may be NaN or extreme."""
    rng, arrays = np.random.default_rng(seed), []
    real = not any(is_complex(t) for x in nodes(function.body) for t in dtypes_of(x))
    for param in function.params:
        shape = [k if isinstance(k, int) else {"n": n, "m": m}[str(k)] for k in param.shape]
        values = np.asarray(rng.integers(*map(int, param.name.split()[1:] or (-4, 5)), shape))
        if is_float(param.dtype) and ties:
            odd = rng.choice(_odd(param.dtype, seed % 8) if real else [-0.0], shape)
            values = np.where(rng.random(shape) < 0.03, odd, values * rng.random(shape))
        elif is_float(param.dtype):
            values = rng.standard_normal(shape)
        elif param.dtype.kind in "iu" and ties and seed % 8 == 6 and " " not in param.name:
            ends = np.array([np.iinfo(param.dtype).min, np.iinfo(param.dtype).max], param.dtype)
            values = np.where(values == 4, rng.choice(ends, shape), values.astype(param.dtype))
        values = values + 1j * rng.standard_normal(shape) if is_complex(param.dtype) else values
        arrays.append(np.asarray(values > 0 if param.dtype == bool else values).astype(param.dtype))
    return arrays
