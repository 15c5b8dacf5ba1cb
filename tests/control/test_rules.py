"""What control promises beyond its values: time, errors, dtypes, and work with the other tools."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from control_cases import CASES, Plain, in_a_compute, of_tensors, sparse_times_dense
from support import WGPU, run, same, unavailable

import opdef
import topi


def counted(limits, **options):
    def element(i):
        return topi.while_loop(lambda n: n < limits[i], lambda n: n + 1, 0, **options)

    return topi.compute(limits.shape, element)


def counted_in_tensors(limits, **options):
    def more(n):
        return topi.any(n < limits)

    return topi.while_loop(more, lambda n: n + (n < limits), limits * 0, **options)


def counted_in_a_step(limits, **options):
    def step(total, limit):
        n = topi.while_loop(lambda n: n < limit, lambda n: n + 1, 0, **options)
        return total + n, n

    return topi.recur(step, 0, limits)[1]


each_form = pytest.mark.parametrize("form", [counted, counted_in_tensors, counted_in_a_step])


@pytest.mark.sweep(2)
@each_form
def test_max_steps_may_be_reached_but_not_passed(form, target):
    capped, limits = opdef.jit(lambda x: form(x, max_steps=5)), np.array([0, 5, 2])
    same(run(capped, limits), limits)
    with pytest.raises(opdef.BoundsError, match="max_steps"):
        run(capped, limits + 1)


@pytest.mark.parametrize("form", [counted, counted_in_tensors])
def test_lavapipe_does_not_cut_a_loop_short(form):
    if reason := unavailable(WGPU):
        pytest.skip(reason)
    limits = np.array([3, 150_000, 0])
    with opdef.Target(WGPU):
        same(run(opdef.jit(form), limits), limits)


def test_a_loop_within_a_loop_is_whole_or_refused_on_lavapipe():
    if reason := unavailable(WGPU):
        pytest.skip(reason)
    nested, limits = opdef.jit(counted_in_a_step), np.array([40_000, 3, 40_000, 40_000])
    with opdef.Target(WGPU):
        same(run(nested, limits), limits)
        try:
            same(run(nested, limits * 3), limits * 3)
        except opdef.UnsupportedError as error:
            assert "a loop within another" in str(error)


@pytest.mark.parametrize(
    "name", ["llvm", *(pytest.param(x, marks=pytest.mark.slow) for x in ("generic", WGPU))]
)
def test_ctrl_c_ends_a_loop_that_never_does(name):
    if reason := unavailable(name):
        pytest.skip(reason)
    program = f"""
import os, signal, threading, numpy as np, opdef, topi
signal.signal(signal.SIGINT, signal.default_int_handler)
def spin(x):
    return topi.while_loop(lambda v: topi.all(v > 0), lambda v: 1 / v, x)
for fn in (spin, lambda x: topi.compute(x.shape, lambda i: spin1(x[i]))):
    spin1 = lambda x: topi.while_loop(lambda v: v > 0, lambda v: 1 / v, x)
    jitted, x = opdef.jit(fn), np.ones(40, "f4")
    with opdef.Target({name!r}):
        ends, never = (opdef.to_device(v, {name!r}) for v in (-x, x))
        jitted(ends)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            jitted(never)
        except KeyboardInterrupt:
            print(float(jitted(ends)[0]))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert printed.split() == ["-1.0"] * 2


def _search(table):
    return topi.while_loop(lambda i: table[i] != 7, lambda i: i + 1, 0)


@pytest.mark.parametrize("fn", [_search, lambda t: counted_in_a_step(t[:1] * 0) + _search(t)])
def test_a_search_that_runs_off_the_end_raises(fn, quick_target):
    assert run(opdef.jit(fn), np.array([1, 2, 7])) == 2
    with pytest.raises(opdef.BoundsError):
        run(opdef.jit(fn), np.array([1, 2, 3]))


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "branch",
    [
        lambda x, i: x[i] * x[i] + x,
        lambda x, i: x[i + topi.arange(1)] + x,
        lambda x, i: topi.cumsum(x + x[i], 0),
        lambda x, i: x.at[i].set(0),
    ],
)
def test_the_other_branch_raises_nothing(branch, quick_target):
    def guarded(x, i):
        return topi.cond(i < x.shape[0], lambda: branch(x, i), lambda: x)

    x = np.arange(3.0)
    same(run(opdef.jit(guarded), x, np.array(5)), x)
    same(run(opdef.jit(guarded), x, np.array(1)), run(opdef.jit(branch), x, np.array(1)))
    with pytest.raises(opdef.BoundsError):
        run(opdef.jit(guarded), x, np.array(-9))


def test_both_branches_update_one_state(target):
    def step(stack, x):
        new = topi.cond(x % 2 == 0, lambda: stack.at[x].add(stack[0]), lambda: stack.at[0].add(x))
        return new, stack[x]

    xs, stack, ys = np.array([1, 2, 3, 2, 0, 4]), np.ones(5, "int64"), []
    found = run(opdef.jit(lambda s, xs: topi.recur(step, s, xs, loop_ndim=1)), stack, xs)
    for x in xs:
        ys.append(stack[x])
        stack[0 if x % 2 else x] += x if x % 2 else stack[0]
    same(found, (stack, np.array(ys)))


def test_padding_is_never_read(quick_target):
    def totals(table, ids, lengths):
        return topi.recur(lambda s, i: (s + table[i], s), 0.0, ids, length=lengths)

    ids, table = np.array([[0, 1, -100], [-100] * 3]), np.array([1.0, 2.0])
    expected = np.array([3.0, 0]), np.array([[0.0, 1, 0], [0, 0, 0]])
    same(run(opdef.jit(totals), table, ids, np.array([2, 0])), expected)
    with pytest.raises(opdef.BoundsError, match="lengths from 0 up to"):
        run(opdef.jit(totals), table, ids * 0, np.array([4, 0]))


def test_a_count_of_steps():
    def fibonacci(x):
        return topi.recur(lambda s, _: ((s[1], s[0] + s[1]), s[0]), (0, 1), None, length=len(x))[1]

    same(opdef.jit(fibonacci)(np.ones(6)), np.array([0, 1, 1, 2, 3, 5]))


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "mean", "std", "argmax", "logsumexp"]
)
def test_each_reduction_over_ragged_rows(name, target):
    def reduced(x, ends):
        def row(i):
            k = topi.reduce_axis((ends[i], ends[i + 1]))
            return getattr(topi, name)(x[k], axis=k)

        return topi.compute(ends.shape[0] - 1, row)

    x, ends = np.random.default_rng(0).standard_normal(60), np.array([0, 1, 4, 50, 60])
    plain = np.logaddexp.reduce if name == "logsumexp" else getattr(np, name)
    expected = np.array([plain(x[a:b]) + a * (name == "argmax") for a, b in pairwise(ends)])
    same(run(opdef.jit(reduced), x, ends), expected, 1e-9)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize("whole", [False, True])
def test_python_numbers_take_the_dtype_of_the_data(dtype, whole):
    def shrunk(x):
        def is_large(v):
            return topi.max(topi.abs(v)) > 1 if whole else topi.abs(v) > 1

        def halved(v):
            return v * topi.cond(is_large(v), lambda: 0.5, lambda: 1)

        if whole:
            return topi.while_loop(is_large, halved, x)
        return topi.compute(x.shape, lambda i: topi.while_loop(is_large, halved, x[i]))

    x = np.array([8, 2], dtype)
    same(opdef.jit(shrunk)(x), x / np.array([8, 8 if whole else 2], dtype))


def test_a_state_machine(cpu_target):
    def step(m, state, x):
        on, level = state
        rise = lambda: m.cond(level > 3, lambda: (False, x), lambda: (True, level + x))  # noqa: E731
        return m.cond(on, rise, lambda: (x > 0.8, level / 2)), level

    xs = np.random.default_rng(0).random((1, 200))
    found = opdef.jit(lambda x: topi.recur(lambda *a: step(topi, *a), (False, 0.0), x)[1])(xs)
    same(found, Plain.recur(lambda *a: step(Plain, *a), (False, 0.0), xs)[1])


def _python_while(x):
    while x.sum() > 1:
        x = x / 2


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (_python_while, "topi.cond for `if`, topi.while_loop for `while`"),
        (
            lambda x: topi.cond(x[0] > 0, lambda: x, lambda: x.astype("int32")),
            r"float64\] if true and .*int32\] if false",
        ),
        (lambda x: topi.cond(x[0] > 0, lambda: x, lambda: x[1:]), r"\(3,\).* if true .*\(2,\)"),
        (lambda x: topi.cond(x[0] > 0, lambda: x, lambda: (x, x)), r"if true and \(Tensor"),
        (lambda x: topi.cond(x > 0, lambda: x, lambda: x), "one bool.*topi.any"),
        (lambda x: topi.cond(x[0] > 0, lambda: topi.compact(x > 0, x), lambda: x), "cond"),
        (
            lambda x: topi.while_loop(lambda v: v[0] > 0, lambda v: v[1:], x),
            r"the state is a .*\(3,\).* the body gives a .*\(2,\)",
        ),
        (lambda x: topi.while_loop(lambda v: v[0], lambda v: v, x), "one bool.*float64"),
        (lambda x: topi.while_loop(lambda v: v[0] > 0, lambda v: (v, v), x), "like the state"),
        (lambda x: topi.while_loop(lambda v: v[0] < 0, abs, x, max_steps=-1), "max_steps"),
        (lambda x: topi.recur(lambda s, v: (s, v), 0, x, length=x[0]), "length: expected integers"),
        (
            lambda x: topi.recur(lambda s, v: (s, v), 0, x * np.ones((3, 3, 1)), length=[1, 2, 3]),
            r"length: expected the shape \(3, 3\), got \(3,\); add axes",
        ),
        (
            lambda x: topi.while_loop(lambda i: x[: topi.as_size(i)].sum() < 2, lambda i: i + 1, 0),
            "a step's sizes are fixed",
        ),
        (opdef.grad(lambda x: in_a_compute(topi, x[None]).sum()), "needs its max_steps"),
    ],
)
def test_errors_name_the_cause(fn, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.jit(fn)(np.ones(3))


each_case = pytest.mark.parametrize("case", [in_a_compute, of_tensors, sparse_times_dense])


@each_case
def test_explain_names_the_loop(case):
    jitted = opdef.jit(lambda *inputs: case(topi, *inputs))
    jitted(*CASES[case])
    assert "ends early" in str(jitted.explain())


@pytest.mark.slow
def test_check_compares_a_loop_with_its_reference():
    def halvings(x):
        return np.ceil(np.log2(np.clip(np.nan_to_num(np.abs(x)), 1, 1e6))).astype("int64")

    @opdef.define(reference=halvings)
    def halved(x):
        def element(*at):
            start = topi.where(topi.isnan(x[at]), 1, topi.minimum(topi.abs(x[at]), 1e6)), 0
            return topi.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), start)[1]

        return topi.compute(x.shape, element)

    report = str(opdef.check(halved, np.array([0.5, 3.0, 100.0])))
    assert "no fault found" in report and "a stage would have" not in report


@pytest.mark.sweep(2)
@pytest.mark.parametrize("same_rows", [False, True])
@pytest.mark.parametrize("width", [0, 3])
def test_the_gradient_of_one_ragged_sum_after_another(same_rows, width, quick_target):
    def summed(x, starts, stops):
        def element(i, j):
            k = topi.reduce_axis((starts[i], stops[i]))
            return topi.sum(x[k, j], axis=k)

        return topi.compute(x.shape, element)

    def loss(x, a, b, c, d):
        return (summed(summed(x, a, b), *((a, b) if same_rows else (c, d))) ** 2).sum()

    x = np.random.default_rng(0).standard_normal((5, width))
    bounds = np.array([[0, 1, 2, 0, 4], [4, 3, 2, 5, 5], [1, 0, 3, 2, 2], [3, 1, 5, 2, 4]])
    first, second = (
        ((a[:, None] <= np.arange(5)) & (np.arange(5) < b[:, None])).astype(float)
        for a, b in (bounds[:2], bounds[:2] if same_rows else bounds[2:])
    )
    both = second @ first
    same(run(opdef.jit(opdef.grad(loss)), x, *bounds), 2 * both.T @ both @ x, 1e-9)


def test_the_gradient_of_two_loops_with_one_limit_that_take_different_steps():
    def shrunk(x, limit):
        def element(i):
            return topi.while_loop(lambda v: v > limit, lambda v: v / 2, x[i], max_steps=50)

        return topi.compute(x.shape, element)

    x = np.array([1000.0, 3.0, 0.5])
    gradient = opdef.jit(opdef.grad(lambda x: shrunk(shrunk(x, 2.0), 0.6).sum()))
    same(gradient(x), np.array([2.0**-11, 2.0**-3, 1.0]))
