"""`vmap`, against a Python loop over the examples."""

import numpy as np
import pytest
from every_stage import FUNCTIONS
from support import function_of, run, same

import opdef
import topi
from opdef import vmap

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.uniform(0.2, 0.9, shape)


def looped(fn, arrays, in_axes, out_axis=0):
    count = next(x.shape[k] for x, k in zip(arrays, in_axes) if k is not None)
    with opdef.Target("generic"):
        results = [
            fn(*(x if k is None else np.take(x, n, k)[...] for x, k in zip(arrays, in_axes)))
            for n in range(count)
        ]
    if isinstance(results[0], tuple):
        return tuple(np.stack(parts, out_axis) for parts in zip(*results))
    return np.stack(results, out_axis)


AXES = [((0, 0), 0), ((2, None), -1), ((None, 1), 0), ((1, 2), 0)]


def arrays_for(in_axes, count=4):
    return [floats(2, 3) if k is None else np.moveaxis(floats(count, 2, 3), 0, k) for k in in_axes]


def agrees(name, in_axes, out_axis, count=4):
    fn = opdef.jit(FUNCTIONS[name])
    arrays = [x.copy() for x in arrays_for(in_axes, count)]
    same(run(vmap(fn, in_axes, out_axis), *arrays), looped(fn, arrays, in_axes, out_axis), 1e-12)


@pytest.mark.sweep(5)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_axes(name):
    with opdef.Target("generic"):
        for in_axes, out_axis in AXES:
            agrees(name, in_axes, out_axis)
        agrees(name, (0, 0), 0, count=1)


@pytest.mark.parametrize(
    "name",
    ["closure", *(pytest.param(x, marks=pytest.mark.slow) for x in FUNCTIONS if x != "closure")],
)
def test_every_target(target, name):
    agrees(name, (0, 0), 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_twice_and_under_grad(name):
    fn, x, y = opdef.jit(FUNCTIONS[name]), floats(3, 2, 2, 3), floats(2, 3, 3)

    def total(result):
        return sum(opdef.sum(r * r) for r in (result if isinstance(result, tuple) else [result]))

    with opdef.Target("generic"):
        inner = vmap(fn, (0, None))
        same(vmap(inner, (0, 2))(x, y), looped(inner, (x, y), (0, 2)), 1e-12)
        if name != "extern":
            slopes = opdef.grad(lambda x, y: total(inner(x, y)), (0, 1))(x[0], y[..., 0])
            each = opdef.grad(opdef.jit(lambda x, y: total(fn(x, y))), (0, 1))
            by_x, by_y = looped(each, (x[0], y[..., 0]), (0, None))
            same(slopes, (by_x, by_y.sum(0)), 1e-10, 1e-12)


def test_no_examples(quick_target):
    same(run(vmap(opdef.cumsum), np.ones((0, 2, 3))), np.ones((0, 6)))


def test_a_registered_gradient_is_kept(quick_target):
    @opdef.define
    def rounded(x, scale):
        return topi.rint(x * scale)

    rounded.register_gradient(lambda _, xs, ys, g: (g[0] * xs[1], (g[0] * xs[0]).sum()))
    x, scale = floats(3, 4), np.array(3.0)
    slope = opdef.grad(lambda x, s: vmap(rounded, (1, None))(x, s).sum(), (0, 1))
    same(run(slope, x, scale), (np.full((3, 4), 3.0), x.sum()), 1e-12)


def test_a_mask_that_all_examples_share(quick_target):
    x, mask = floats(3, 5), np.array([1, 0, 0, 1, 1], bool)
    kept = vmap(lambda x, mask: topi.cumsum(topi.compact(mask, x)), (0, None))
    same(run(kept, x, mask), x[:, mask].cumsum(1), 1e-12)


def test_every_kind_of_function():
    x, start = floats(3, 4), floats()
    expected, graph = x.cumsum(1), function_of(opdef.cumsum, x[0])
    for fn in (
        opdef.cumsum,
        graph,
        opdef.build(graph),
        opdef.jit(lambda x, k=1: topi.cumsum(x * k)),
    ):
        same(vmap(fn)(x), expected, 1e-12)
        same(opdef.jit(vmap(fn, -1, 1))(x.T), expected.T, 1e-12)
    by_length = function_of(vmap(lambda x: opdef.cumsum(x) / x.shape[0]), x)
    same(opdef.build(opdef.parse(str(by_length)))(x), expected / 4, 1e-12)
    same(vmap(opdef.cumsum)(x, 0), expected, 1e-12)
    same(vmap(opdef.linear_recurrence)(x * 0 + 1, x, initial=start), expected + start, 1e-12)
    pairs = vmap(lambda pair, k: (pair[0] * k, pair[1]), ((0, None), None), (1, None))
    same(pairs((x, x[0]), 2), (2 * x.T, x[0]))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_kernels_are_those_of_batching_by_hand(axis):
    def layer(gate, x, axis=0):
        return topi.tanh(opdef.linear_recurrence(opdef.sigmoid(gate), x, axis=axis))

    batched, x = opdef.jit(vmap(layer, axis, axis)), floats(3, 4, 5)
    same(batched(x, x), opdef.jit(lambda *xs: layer(*xs, int(axis == 0)))(x, x), 1e-12)
    assert (batched.num_kernels, batched.arena_bytes) == (1, 0)
    assert "linear_recurrence" in batched.explain()


X = np.ones((2, 3))
REFUSALS = {
    "vmap: the size of the result of nonzero depends on data": lambda: vmap(opdef.nonzero)(X),
    "vmap: the size of the result of unique depends": lambda: vmap(opdef.unique)(X),
    "argument 1: expected 2 examples on axis 0, got 3": lambda: vmap(opdef.add)(X, X.T),
    "argument 1: expected 2 examples on axis 0, got 1": lambda: vmap(opdef.add)(X, X[:1]),
    "argument 1 has rank 0, and so no axis 0; None": lambda: vmap(opdef.add)(X, 2),
    "in_axes: expected an entry for each of 2": lambda: vmap(opdef.add, (0,))(X, X),
    r"in_axes\[0\]: expected an int or None": lambda: vmap(opdef.exp, ((0, 0),))(X),
    "in_axes: expected an axis for at least one": lambda: vmap(opdef.exp, None)(X),
    "in_axes: expected ints": lambda: vmap(opdef.exp, 0.5),
    "result 0 differs among the examples": lambda: vmap(opdef.exp, 0, None)(X),
    "result 0 has rank 2, and so no axis 2": lambda: vmap(opdef.exp, 0, 2)(X),
    "index is out of range": lambda: vmap(opdef.take)(X, np.array([[0], [3]])),
    "vmap: expected an operator or a function": lambda: vmap("exp"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(opdef.OpdefError, match=message):
        REFUSALS[message]()
