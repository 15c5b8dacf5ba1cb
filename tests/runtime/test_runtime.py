"""The static runtime: intermediates in an arena that follows changing shapes."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import function_of, identical, junk, peak_bytes, run, same, sample

import opdef
from opdef import var
from opdef.ops import elementwise
from opdef.runtime import plan


@opdef.define(opaque=True)
def opaque_flip(x):
    return opdef.flip(x)


def stored(x):
    """A copy that cannot be fused away or left out, and so goes through the arena."""
    return opaque_flip(opaque_flip(x))


def as_an_intermediate(fn, rounds, dtype, monkeypatch, oracle=None):
    """`fn` between two opaque operators, on each round's shapes and then on all of them again."""
    params = [
        var(f"x{k}", [f"n{k}_{axis}" for axis in range(len(shape))], dtype)
        for k, shape in enumerate(rounds[0])
    ]
    inner = fn(*map(stored, params))
    several = isinstance(inner.checked_type, opdef.TupleType)
    body = tuple(map(stored, inner)) if several else stored(inner)
    module, alone = opdef.build(opdef.Function(params, body)), opdef.jit(fn)
    kept = []
    for seed, shapes in enumerate(rounds):
        inputs = [sample(shape, dtype, seed + k) for k, shape in enumerate(shapes)]
        kept.append((inputs, [x.copy() for x in inputs], run(module, *inputs), run(alone, *inputs)))
        assert module.arena_bytes > 0
    monkeypatch.setattr(plan, "grown", lambda *_: pytest.fail("a warm run allocated an arena"))
    for inputs, _, _, expected in kept:
        identical(run(module, *inputs), expected)
    for inputs, originals, first, expected in kept:
        identical(first, expected)
        identical(tuple(inputs), tuple(originals))
        if oracle:
            same(first, oracle(*inputs))


@pytest.mark.parametrize(("axis", "dtype"), [(0, None), (1, None), (None, None), (1, "float64")])
def test_cumsum_as_an_intermediate(target, monkeypatch, axis, dtype):
    rounds = [[(2, 3)], [(4, 3)]]
    ours, numpys = (lambda x, lib=lib: lib.cumsum(x, axis, dtype) for lib in (opdef, np))
    as_an_intermediate(ours, rounds, "float32", monkeypatch, numpys)


@pytest.mark.parametrize(
    ("axis", "rounds"),
    [(0, [[(2, 4), (3, 4)], [(5, 2), (0, 2)]]), (1, [[(3, 4), (3, 5)], [(7, 1), (7, 9)]])],
)
def test_concatenate_as_an_intermediate(target, monkeypatch, axis, rounds):
    ours, numpys = (lambda *xs, lib=lib: lib.concatenate(xs, axis) for lib in (opdef, np))
    as_an_intermediate(ours, rounds, "float32", monkeypatch, numpys)


@pytest.mark.parametrize("rounds", [[[(2, 3)], [(5, 7)]], [[(4, 3, 2)], [(1, 2, 2)]]])
def test_nonzero_as_an_intermediate(target, monkeypatch, rounds):
    as_an_intermediate(opdef.nonzero, rounds, "float32", monkeypatch, np.argwhere)


# How to call the operators that need more than tensors of one shape.
CALLS = {
    "cast": lambda op, x: op(x, "int16"),
    "reshape": lambda op, x: op(x, (-1,)),
    "broadcast_to": lambda op, x: op(x, (2, *x.shape)),
    "getitem": lambda op, x: op(x, key="::-1, 1:"),
    "squeeze": lambda op, x: op(x[None], 0),
    "split": lambda op, x: op(x, (1,), 1),
    "concatenate": lambda op, x: op((x, x, x)),
    "take": lambda op, x: op(x, opdef.argmax(x, 0), 0),
    "take_along_axis": lambda op, x: op(x, opdef.argsort(x)),
    "matmul": lambda op, x: op(x, x.T),
    "linear_recurrence": lambda op, x: op(x, x, x[:, 0]),
    "moveaxis": lambda op, x: op(x, 0, 1),
    "roll": lambda op, x: op(x, 2),
    "stack": lambda op, x: op((x, x[::-1])),
    "pad": lambda op, x: op(x, 1),
    "einsum": lambda op, x: op("ij,kj", x, x),
    "conv": lambda op, x: op(x[None], x[None, :, :2], padding=1),
    "scatter": lambda op, x: op(x, opdef.argsort(x, 0), x[::-1]),
    "setitem": lambda op, x: op(x, x[-1], key="0"),
    "bincount": lambda op, x: op(opdef.argmax(x, 0), x[0]),
    "searchsorted": lambda op, x: op(opdef.sort(x), x),
    "topk": lambda op, x: op(x, 2),
    "arange": lambda op, x: x + op(3, dtype="float32", target="generic").sum(),
    "eye": lambda op, x: x + op(2, target="generic").sum(),
    "outer": lambda op, x: op(x, x[0]),
    "repeat": lambda op, x: op(x, 2),
    "tile": lambda op, x: op(x, 2),
    "swapaxes": lambda op, x: op(x, 0, 1),
    "solve": lambda op, x: op(x[:2, :2] + 99 * np.eye(2), x[:2]),
    "solve_triangular": lambda op, x: op(x[:2, :2] + 99 * np.eye(2), x[:2]),
    "cholesky": lambda op, x: op(x[:2, :2] + 99 * np.eye(2)),
    "random_uniform": lambda op, x: op(opdef.argmax(x), 5),
    "random_normal": lambda op, x: op(opdef.argmax(x), 5),
    "require": lambda op, x: op(x, ~opdef.isnan(x)),
}
_ON_INTEGERS = ("bitwise_", "left_shift", "right_shift")


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", opdef.ops.__all__)
def test_each_operator_as_an_intermediate(quick_target, monkeypatch, name):
    op = opdef.get_op(name)
    assert op.__module__ == elementwise.__name__ or name in CALLS or len(op.inputs) == 1
    call = CALLS.get(name, lambda op, x: op(*[x, stored(x[::-1]), x][: len(op.inputs)]))
    dtype = "int32" if name.startswith(_ON_INTEGERS) else "float32"
    as_an_intermediate(lambda x: call(op, x), [[(2, 3)], [(5, 4)]], dtype, monkeypatch)


def test_a_warm_run_allocates_only_its_results():
    def model(x):
        y = opdef.cumsum(opdef.cummax(x, 0)[::-1], 1)
        y = opdef.cumsum(opdef.concatenate((y, x))[:, 1:], 0)
        return y, opdef.sum(opdef.nonzero(y > 3, size=x.shape[0]), 0)

    x = sample((300, 400), "float64")
    module = opdef.build(function_of(model, x), "llvm")
    out = module(x)
    assert module.arena_bytes > x.nbytes
    assert peak_bytes(lambda: module(x)) < out[0].nbytes + x.nbytes // 50
    assert peak_bytes(lambda: module(x, out=out)) < x.nbytes // 50


def test_the_arena_follows_a_size_that_depends_on_data(quick_target):
    x = var("x", (1000,), "int32")
    at = opdef.nonzero(opdef.cummax(x))[:, 0]
    module = opdef.build(opdef.Function([x], opdef.cumsum(opdef.cumsum(at)[::-1])))
    planned = []
    for zeros in (990, 0, 1000, 500, 990):
        data = (np.arange(1000) >= zeros).astype("int32")
        same(run(module, data), np.arange(zeros, 1000).cumsum()[::-1].cumsum())
        planned.append(module.arena_bytes)
    assert planned[0] == planned[4] < planned[1]


def test_twenty_scans_share_two_or_three_buffers(target):
    def chain(lib, x):
        for k in range(20):
            x = lib.cumsum(x, k % 2)
        return x

    x = sample((64, 96), "int64")
    module = opdef.build(function_of(lambda x: chain(opdef, x), x))
    same(run(module, x, out=junk(x.shape, x.dtype)), chain(np, x))
    assert module.num_kernels == 20
    assert 2 * x.nbytes <= module.arena_bytes <= 3 * x.nbytes


def test_eight_threads_share_one_module(quick_target):
    def model(lib, x):
        y = lib.cumsum(lib.cumsum(x, 0)[::-1], 1)
        return lib.cumsum((np.argwhere if lib is np else opdef.nonzero)(y > 0), 0), y.T * 2

    x = var("x", ("n", "m"), "int64")
    module, start = opdef.build(opdef.Function([x], model(opdef, x))), threading.Barrier(8)

    def work(seed):
        start.wait()
        inputs = [sample((3 + (seed + k) % 5 * 40, 50), "int64", seed * k) for k in range(25)]
        with quick_target:
            return [(x, run(module, x)) for x in inputs]

    with ThreadPoolExecutor(8) as pool:
        for results in pool.map(work, range(8)):
            for x, result in results:
                same(result, model(np, x))


def python_calls(work):
    """How many functions `work` calls: a cost that, unlike time, is the same on every run."""
    count = 0

    def counting(*_):
        nonlocal count
        count += 1

    sys.setprofile(counting)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def whole_life(nodes):
    """Make, infer, print, parse, build and run a graph with long paths and shared nodes."""

    def model(lib, x):
        y = x
        for _ in range(nodes // 5):
            y = lib.cumsum(y ^ x, 0, "int32") + lib.maximum(-y, x)
        return y

    x, data = var("x", ("n",), "int32"), sample(7, "int32")
    function = opdef.Function([x], model(opdef, x))
    assert opdef.infer_type(function).ret_type == x.type
    result = opdef.build(opdef.parse(str(function)), "llvm")(data)
    same(result, model(np, data))


@pytest.mark.slow
def test_ten_thousand_nodes():
    whole_life(10_000)


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_ten_times_the_nodes_cost_ten_times_as_much(nodes):
    whole_life(nodes)
    small, large = (python_calls(lambda n=n: whole_life(n)) for n in (nodes, 10 * nodes))
    assert large < 11.5 * small
