"""Errors point at the user's line, and transforms are quick and safe in a notebook's loop."""

import traceback

import attrs
import numpy as np
import pytest
from support import function_of, run, same

import opdef
import topi

X = np.arange(3.0)


def slip(x):
    return x + x[:, None] @ x[:2]


def frames_of(call):
    with pytest.raises(Exception) as caught:
        call()
    return [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)][2:]


@pytest.mark.parametrize("transform", [opdef.jit, opdef.grad, lambda f: opdef.jit(opdef.grad(f))])
def test_a_traceback_has_the_users_frames_alone(transform, monkeypatch):
    monkeypatch.delenv("OPDEF_FULL_TRACEBACK", raising=False)
    assert frames_of(lambda: transform(slip)(X)) == ["slip"]
    assert frames_of(lambda: transform(lambda x: 1 / 0)(X)) == ["<lambda>"]
    monkeypatch.setenv("OPDEF_FULL_TRACEBACK", "1")
    assert "_specialize" in frames_of(lambda: transform(slip)(X))


def test_a_bounds_error_gives_the_line_and_the_index(quick_target):
    def fn(x, at):
        return topi.compute(at.shape, lambda i: topi.where(at[i] < 50, x[at[i]], 0))

    line = f"{__file__}, line {fn.__code__.co_firstlineno + 1}"
    with pytest.raises(opdef.BoundsError) as caught:
        run(opdef.jit(fn), X, np.array([1, 99, 7, -1]))
    assert line in str(caught.value)
    on_cpu = quick_target.kind in ("generic", "llvm")
    assert not on_cpu or "the index is 7 on axis 0, of length 3" in str(caught.value)


@pytest.mark.parametrize("target", ["generic", "llvm"])
@pytest.mark.parametrize(
    ("fn", "bad"),
    [
        (lambda x, n: topi.recur(lambda h, x: (h + x, h), 0.0, x[:, None] * x, length=n), 7),
        (lambda x, n: topi.cumsum(x, window=n), -2),
        (lambda x, n: topi.sum(x, by=n, num_groups=3), 3),
    ],
)
def test_a_bad_length_or_key_is_shown(fn, bad, target):
    with pytest.raises(opdef.BoundsError, match=f", got {bad}$"):
        opdef.jit(fn)(X, np.array([1, bad, 2]), target=target)


def test_an_error_in_a_relation_shows_the_operator_and_its_inputs():
    op = opdef.define(name="faulty", rel=lambda types, *_: types[0].shape[4])(lambda x: x)
    with pytest.raises(IndexError, match=r"faulty: in its relation, .*Tensor\[\(3,\), float64\]"):
        op(X)


def test_a_compute_that_lacks_its_attrs_parameter():
    schema = attrs.make_class("Options", {"axis": attrs.field(default=0, type=int)}, frozen=True)
    op = opdef.define(attrs=schema, name="forgetful")(lambda x: x)
    with pytest.raises(opdef.AttrError, match="takes 'x' for the attrs, so put `attrs` before it"):
        op(X)


def test_a_strategy_that_branches_on_a_size():
    op = opdef.define(name="branching")(lambda x: x)
    op.register_strategy("cpu")(lambda attrs, types, *_: 1 if types[0].shape[0] > 4 else 2)
    with pytest.raises(opdef.DispatchError, match="cannot branch on one.*when=lambda"):
        op(X)


def test_a_mismatch_in_a_step_names_the_inputs():
    @opdef.jit
    def fn(rows, weights):
        return topi.recur(lambda h, row: (h + row @ weights, None), 0.0, rows, loop_ndim=1)[0]

    with pytest.raises(opdef.TypeInferenceError, match=r"rows.shape\[1\] is 4 and weights.* is 3"):
        fn(np.ones((5, 4)), X)


def test_recur_on_plain_arrays_says_where_it_belongs():
    with pytest.raises(opdef.TraceError, match="@opdef.jit or @opdef.define"):
        topi.recur(lambda h, x: (h + x, h), 0.0, X)


def test_grad_in_a_loop_traces_once_and_sees_every_change():
    traces, weights = [], X.copy()

    def slope(scale):
        return opdef.grad(lambda x: traces.append(1) or (x * weights * scale).sum())(X)

    with opdef.Target("generic"):
        slope(2)
        count = len(traces)
        for _ in range(3):
            weights += 1
            same(slope(2), 2 * weights)
        assert len(traces) == count
        same(slope(3), 3 * weights)
        for scale in (4, 5, 4):
            same(opdef.grad(lambda x: (x * scale).sum())(X), X * 0 + scale)  # noqa: B023


def test_each_vjp_keeps_what_its_function_closed_over():
    pulls = []
    with opdef.Target("generic"):
        for weights in (X + 1, X + 2, X + 1):
            pulls.append(opdef.vjp(lambda x: x * weights, X)[1])  # noqa: B023
        same(tuple(pull(np.ones(3))[0] for pull in pulls), (X + 1, X + 2, X + 1))


@pytest.mark.parametrize("executor", ["graph", "debug"])
def test_a_module_can_be_called_in_a_trace_and_in_a_graph(executor):
    with opdef.Target("generic"):
        module = opdef.build(function_of(lambda x: x * x, X), executor=executor)
        same(opdef.grad(lambda x: module(x + 1).sum())(X), 2 * X + 2)
        same(opdef.build(function_of(lambda x: module(x) + 1, X))(X), X * X + 1)
        with pytest.raises(opdef.TypeInferenceError, match="x0: expected"):
            opdef.jit(lambda x: module(x))(X[:2])
