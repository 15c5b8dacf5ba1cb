"""Python that means one thing on arrays: on traced values it means the same, or is refused."""

import operator
import types

import numpy as np
import pytest
from support import function_of, run, same, sample

import opdef
import topi
from topi.ir.dtypes import ALL_NAMES
from topi.ir.operators import FUNCTIONS

X = sample((3, 3), "int64")


@pytest.mark.parametrize("look_up", [lambda v: v in {1, 2}, lambda v: {1: 10}.get(v, 1)])
@pytest.mark.parametrize(
    "around",
    [
        lambda f, x: x * f(x),
        lambda f, x: x * f(x[x > 0].shape[0]),
        lambda f, x: topi.compute(x.shape, lambda i: x[i] * f(i)),
        lambda f, x: topi.recur(lambda h, v: (h + f(v), h), 0.0, x)[1],
        lambda f, x: topi.scanop(x, lambda a, b: a + b * f(b), 0),
        lambda f, x: opdef.grad(lambda x: (x * f(x)).sum())(x),
        lambda f, x: opdef.vmap(lambda v: v * f(v))(x),
    ],
)
def test_a_set_or_a_dict_cannot_look_up_a_traced_value(around, look_up):
    with pytest.raises(opdef.TraceError, match="a set or a dict cannot look it up"):
        opdef.jit(lambda x: around(look_up, x))(np.array([1.0, 2]))


def test_nodes_and_sizes_are_keys_outside_a_trace():
    x, n = opdef.var("x", "n"), opdef.size("n")
    assert {x: 1, n: 2}[x.shape[0]] == 2 and x in {x}


def through_a_slice(x):
    y = x[:2]
    y += 1
    return x


def through_views_of_views(x):
    y = x.T.reshape(3, 3)[0]
    y *= 2
    return x


def under_a_view(x):
    y = x * 2
    first = y[0]
    y -= 1
    return first


def row_by_row(x):
    for k in range(3):
        row = x[k]
        row //= 2
    return x


def by_another_name(x):
    y = x
    y |= 1
    return x


def in_a_helper(x):
    def helper(y):
        y += 1

    helper(x)
    return x


def into_a_list(x):
    h, kept = x * 2, []
    for _ in range(2):
        kept.append(h)
        h += 1
    return kept[0]


def into_an_attribute(x):
    model = types.SimpleNamespace(h=x * 2)
    h = model.h
    h += 1
    return model.h


_VIEWS = [through_a_slice, through_views_of_views, under_a_view, row_by_row]


@pytest.mark.parametrize(
    "fn", [*_VIEWS, by_another_name, in_a_helper, into_a_list, into_an_attribute]
)
def test_a_write_that_another_name_would_see_is_refused(fn):
    with pytest.raises(opdef.TraceError, match="shares memory with y.*write `y = y"):
        opdef.jit(fn)(X)


@pytest.mark.parametrize("fn", _VIEWS)
def test_a_write_through_a_view_is_refused_in_a_graph(fn):
    with pytest.raises(opdef.TraceError, match="shares memory with y"):
        function_of(fn, X)


def test_a_write_that_no_other_name_sees_gives_numpys_value(quick_target):
    def fn(x):
        total, corner = x[0] * 0, x[0, 0] + 0
        for k in range(3):
            total += x[k]
            corner += x[k, k]
        flat, picked = (x * 2).reshape(9), x[(x[0] > 0) * 1]
        flat %= 5
        picked <<= 1
        x -= 1
        return total, corner, flat, picked, x

    for call in (opdef.jit(fn), opdef.build(function_of(fn, X))):
        same(run(call, X), fn(X.copy()))


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ],
)
def test_each_augmented_assignment_is_its_operator(name):
    x = np.abs(X) + 1
    augmented = opdef.jit(lambda x: getattr(operator, f"__i{name}__")(x + 1, x))
    same(augmented(x, target="generic"), getattr(operator, f"__{name}__")(x + 1, x))


def test_a_state_may_be_updated_in_place(quick_target):
    def step(h, v):
        h *= 2
        h += v
        return h, None

    fn = opdef.jit(lambda x: topi.recur(step, topi.zeros_like(x[0]), x, 0, loop_ndim=1)[0])
    same(run(fn, X), 4 * X[0] + 2 * X[1] + X[2])


@pytest.mark.parametrize(
    "trace", [lambda f: opdef.jit(f), lambda f: opdef.build(function_of(f, X))]
)
def test_transpose_is_refused_where_numpy_and_pytorch_differ(trace):
    for a, b in [(0, 1), (0, -1), (-2, 1), (-2, -1)]:
        with pytest.raises(opdef.TraceError, match="swaps two axes in PyTorch; write .T"):
            trace(lambda x, *, axes=(a, b): x.transpose(*axes))(X)
    agreed = trace(lambda x: (x.transpose(-1, -2), x.transpose((0, 1)), x.transpose()))
    same(agreed(X), (X.T, X, X.T))


def test_numpys_sign_keeps_nan(target):
    x = np.array([np.nan, -2, 0, 3], "float32")

    def fn(x):
        return np.sign(x), opdef.sign(x)

    for call in (opdef.jit(fn), opdef.build(function_of(fn, x))):
        same(run(call, x), (np.sign(x), np.float32([0, -1, 0, 1])))


def test_every_ufunc_that_can_be_traced_has_numpys_meaning():
    values = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -1, 1, 2.5, -3])
    found = {name: getattr(np, name, None) for name in FUNCTIONS}
    ufuncs = [f for f in found.values() if isinstance(f, np.ufunc) and not f.signature]
    ufuncs = [f for f in ufuncs if any(x.startswith("d" * f.nin) for x in f.types)]
    assert len(ufuncs) > 50

    def each(*xs):
        return tuple(f(*xs[: f.nin]) for f in ufuncs)

    with np.errstate(all="ignore"):
        a, b = np.meshgrid(values, values)
        same(opdef.jit(each)(a, b, target="generic"), each(a, b), rtol=1e-14)


def test_a_dtype_in_the_place_of_a_shape_makes_a_scalar():
    for dtype in (*ALL_NAMES, np.int32, np.dtype("float64")):
        assert opdef.var("x", dtype).type == opdef.TensorType((), dtype)
    assert opdef.var("x", "f").type == opdef.TensorType(("f",), "float32")


@pytest.mark.parametrize("reduce", [None, "add", "maximum"])
def test_scatter_refuses_updates_that_may_not_fit(quick_target, reduce):
    at = np.array([0])
    for x, updates in [("int32", 2**32 + 5), ("uint8", -1), ("int64", 2**63), ("bool", 2)]:
        x, updates = np.ones(1, x), np.array([updates])
        with pytest.raises(opdef.TypeInferenceError, match=f"may not fit {x.dtype}; cast one"):
            run(opdef.scatter, x, at, updates, reduce=reduce)
    with pytest.raises(opdef.RangeError, match="does not fit uint8"):
        run(opdef.scatter, np.uint8([5]), at, -1, reduce=reduce)
    expected = {None: 200, "add": 205, "maximum": 200}[reduce]
    same(
        run(opdef.scatter, np.int32([5]), at, np.uint8([200]), reduce=reduce), np.int32([expected])
    )
