"""NumPy's functions on traced values give NumPy's values, and Python may ask for a size."""

import inspect
import math

import numpy as np
import pytest
import twenty_functions
from support import function_of, run, same, sample
from twenty_functions import ARGUMENTS

import opdef
import topi
from opdef.ops.numpy_table import TABLE

REFUSED = {
    twenty_functions.heat_step: r"heat_step: `x\[...\] = ...` cannot be traced.*numpy.where",
    twenty_functions.power_spectrum: "power_spectrum: numpy.fft.rfft cannot be .*topi.extern",
}


@pytest.mark.parametrize("target", ["generic", pytest.param("llvm", marks=pytest.mark.slow)])
@pytest.mark.parametrize("fn", ARGUMENTS, ids=lambda fn: fn.__name__)
def test_twenty_functions_run_unchanged_or_name_the_way_out(fn, target):
    if fn in REFUSED:
        with pytest.raises(opdef.TraceError, match=REFUSED[fn]):
            opdef.jit(fn)(*ARGUMENTS[fn], target=target)
    else:
        same(opdef.jit(fn)(*ARGUMENTS[fn], target=target), fn(*ARGUMENTS[fn]), 1e-12, 1e-14)


M = np.array([[4.0, -1.5, 0.25], [2.0, 5.125, 0.0], [-1.0, 0.5, 3.0]])
V = np.array([3, 0, 3, 1], "int32")
_OF_A_MATRIX = """sum prod mean max min amax amin std var any all argmax argmin real imag angle
    transpose flip squeeze diff tril triu zeros_like ones_like linalg.norm linalg.inv argwhere
    argsort round around cumsum cumprod copy ravel matrix_transpose atleast_1d diagonal diag trace
    nonzero count_nonzero add.accumulate multiply.accumulate maximum.accumulate minimum.accumulate
    logaddexp.accumulate add.reduce multiply.reduce maximum.reduce minimum.reduce logaddexp.reduce
    sort"""
CALLS = {
    **dict.fromkeys(_OF_A_MATRIX.split(), lambda f, m, v: f(m)),
    "sum": lambda f, m, v: (f(v), f(m, 1, None, None, True), m.sum(0)),
    "var": lambda f, m, v: (f(m, axis=0, ddof=1), v.var()),
    "cumsum": lambda f, m, v: (f(v * 2**29), f(m, 1), (v > 0).cumsum()),
    "round": lambda f, m, v: (f(m, 2), v.round(), m.round()),
    "diag": lambda f, m, v: (f(m, -1), f(v, 1), f(v, -2), f(m[:2])),
    "trace": lambda f, m, v: (f(m, 1), m[:, 1:].trace()),
    "linalg.norm": lambda f, m, v: tuple(f(m, p, 1) for p in (None, 0, 1, 3, np.inf, -np.inf)),
    "linalg.solve": lambda f, m, v: (f(m, v[:3]), f(m[::-1], m.T)),
    "linalg.cholesky": lambda f, m, v: f(m @ m.mT),
    **dict.fromkeys(["outer", "append"], lambda f, m, v: f(m, v)),
    **dict.fromkeys(["dot", "inner"], lambda f, m, v: (f(m, m), f(m, v[1:]), f(v, v), f(v, 2.5))),
    **dict.fromkeys(["expand_dims", "roll", "repeat", "tile", "pad"], lambda f, m, v: f(m, 2)),
    **dict.fromkeys(["moveaxis", "swapaxes"], lambda f, m, v: f(m[:2], 0, 1)),
    **dict.fromkeys(
        ["stack", "concatenate", "vstack", "hstack", "column_stack"],
        lambda f, m, v: (f([m, M]), f((v, v))),
    ),
    "broadcast_to": lambda f, m, v: f(v, (2, 4)),
    "split": lambda f, m, v: tuple(f(m, [1], axis=1)),
    "take": lambda f, m, v: (f(m, v), m.take([2, 0], axis=1)),
    "take_along_axis": lambda f, m, v: f(m, m.argsort(0), axis=0),
    "searchsorted": lambda f, m, v: f(np.sort(v), m, side="right"),
    "where": lambda f, m, v: (f(m > 0, m, 0), *f(v)),
    "unique": lambda f, m, v: (f(v), *f(v, return_counts=True), *f(m > 0, True, True)),
    "bincount": lambda f, m, v: f(v, minlength=6),
    "clip": lambda f, m, v: (f(m, 0, 1), m.clip(0), f(v, None, 2), f(m, a_min=1, a_max=None)),
    "astype": lambda f, m, v: f(m, "int8"),
    "full_like": lambda f, m, v: f(v, 2.5),
    "reshape": lambda f, m, v: f(v, (2, -1)),
    "atleast_2d": lambda f, m, v: f(v),
    "insert": lambda f, m, v: (f(v, 0, 7.5), f(v, -1, [8, 9])),
    "einsum": lambda f, m, v: f("ij,kj->ik", m, m, optimize=True),
    "shape": lambda f, m, v: m * f(m)[0],
    **dict.fromkeys(["ndim", "size", "iscomplexobj", "isrealobj"], lambda f, m, v: m * f(m)),
    "result_type": lambda f, m, v: v.astype(f(m, v)),
}


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.sweep(1)
def test_each_entry_has_numpys_meaning(name):
    def fn(m, v):
        return CALLS[name](eval(f"np.{name}"), m, v)

    same(opdef.jit(fn)(M, V, target="generic"), fn(M, V), 1e-12, 1e-15)


def test_they_work_in_a_graph_and_on_the_scalars_of_a_step(quick_target):
    def fn(m):
        return np.linalg.norm(np.where(m > 0, np.clip(m, 0, 3), np.tril(m)), axis=1) + m.mT.std()

    same(run(opdef.build(function_of(fn, M)), M), fn(M), 1e-12)

    def step(h, x):
        return np.where(x > 0, np.clip(h + x, 0, 5), 0), h

    same(run(opdef.jit(lambda x: topi.recur(step, 0.0, x)[0]), M), [0.25, 0, 3.5])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (np.median, "numpy.median cannot be traced"),
        (lambda x: np.subtract.outer(x, x), "numpy.subtract.outer cannot be traced"),
        (lambda x: np.sum(x, where=x > 0), "numpy.sum cannot be traced with .*'where'"),
        (lambda x: np.ravel(x, order="F"), "numpy.ravel cannot be traced with .*'order'"),
        (lambda x: np.zeros(2).__setitem__(0, x[0, 0]), "in place of filling a NumPy array"),
        (lambda x: range(x.argmax()), "a keyword-only argument for `range`"),
        (lambda x: np.linalg.norm(x, 2), "only the Frobenius norm"),
    ],
)
def test_what_opdef_lacks_is_refused_by_name(fn, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.jit(fn)(M)


def test_numpys_own_functions_can_be_jitted(quick_target):
    for fn in (np.sum, np.cumsum, np.diff, np.negative):
        same(run(opdef.jit(fn), V), fn(V))
    same(run(opdef.jit(np.sum), M, axis=0), M.sum(0))


def test_a_default_that_is_not_given_is_pythons_own():
    fn = opdef.jit(lambda x, scale=2.0, axis=0: (x * scale).sum(axis))
    same((fn(M, target="generic"), fn(M, 3.0, target="generic")), (2 * M.sum(0), 3 * M.sum(0)))


def test_a_copy_may_be_updated_in_place():
    def fn(m):
        a, b = m.copy(), m.copy()
        a += 1
        return (a * b * m).sum()

    with opdef.Target("generic"):
        same(opdef.value_and_grad(fn)(M), (fn(M), 3 * M * M + 2 * M), 1e-14)


def test_a_mask_selects(quick_target):
    def fn(m):
        return m[m > 1], m[m[:, 0] > 0], m[:, np.array([True, False, True])]

    same(run(opdef.jit(fn), M), fn(M))
    with pytest.raises(IndexError, match="expected a mask of length 3, got 4"):
        run(opdef.jit(lambda m, v: m[v > 0]), M, V)


ASKING = [
    lambda x: sum(x[k] * k for k in range(x.shape[0])),
    lambda x: sum(x) / len(x),
    lambda x: x if x.shape[0] > 2 else -x,
    lambda x: x / math.sqrt(x.shape[0]) + np.linspace(0, x.shape[0], 4),
    lambda x: x[: int(x.shape[0] / 2)] * {2: 10, 3: 20}[x.shape[0]],
]


@pytest.mark.parametrize("fn", ASKING)
def test_a_call_is_specialised_on_the_size_that_python_asks_for(fn):
    jitted = opdef.jit(fn)
    for shape in [(2, 4), (3, 4), (2, 4)]:
        x = sample(shape, "float64")
        same(jitted(x, target="generic"), fn(x), 1e-14)
    assert "specialised on x.shape[0] = 2, as" in jitted.explain()
    assert "x.shape[1]" not in jitted.explain()


def test_specialising_holds_under_the_transforms():
    fn = ASKING[0]
    with opdef.Target("generic"):
        for n in (2, 3):
            x = sample((n, 4), "float64")
            same(opdef.grad(lambda x: fn(x).sum())(x), np.arange(n)[:, None] + 0 * x)
            same(opdef.vmap(fn, 1)(x), fn(x), 1e-14)


@pytest.mark.slow
@pytest.mark.ci
def test_specialising_holds_in_other_libraries():
    torch, jax, da = map(pytest.importorskip, ("torch", "jax", "dask.array"))
    jitted = opdef.jit(lambda x: np.cumsum(x, 0) / len(x))
    for n in (4, 6):
        x = sample((n, 3), "float32")
        expected = np.cumsum(x, 0) / n
        same(opdef.to_torch(jitted)(torch.from_numpy(x)).numpy(), expected, 1e-5, 1e-6)
        same(np.asarray(opdef.to_jax(jitted)(jax.numpy.asarray(x))), expected, 1e-5, 1e-6)
        same(jitted(da.from_array(x, chunks=2)).compute(), expected, 1e-5, 1e-6)


def test_specialising_has_limits():
    mean = opdef.jit(lambda x: x[0] / len(x))
    for n in range(1, 33):
        assert mean(np.ones(n), target="generic") == 1 / n
    with pytest.raises(opdef.TraceError, match=r"x.shape\[0\].*limit of 32.*an attr.*a loop"):
        mean(np.ones(33), target="generic")
    assert mean(np.ones(5), target="generic") == 0.2
    with pytest.raises(opdef.TraceError, match="more than 1,000 steps; use a loop"):
        opdef.jit(lambda x: [x[k] for k in range(len(x))])(np.ones(10**6))


def test_a_jitted_function_looks_like_its_function():
    def scaled(x, *, by=2):
        """Scale x."""
        return x * by

    jitted = opdef.jit(scaled)
    assert inspect.signature(jitted) == inspect.signature(scaled) and jitted.__doc__ == "Scale x."
    assert repr(jitted) == "<jitted scaled(x, *, by=2)>" and inspect.isroutine(jitted)
