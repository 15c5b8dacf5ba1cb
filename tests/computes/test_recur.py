"""`topi.recur`, against a plain loop."""

import numpy as np
import pytest
from support import identical, run, same, sample

import opdef
import topi


def looped(step, state, x, axis, reverse=False):
    rows = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    ys = []
    for row in rows:
        state, y = step(state, row)
        ys.append(y)
    return state, np.moveaxis(np.array(ys)[:: -1 if reverse else 1], 0, axis)


def cusum(level, x):
    level = np.maximum(level + x - 0.25, 0)
    return level, level


@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_is_never_regrouped(target, reverse):
    fn = opdef.jit(lambda x, *, axis: topi.recur(cusum, 0.0, x, axis, reverse))
    shapes = [((700,), 0), ((50, 37), 0), ((37, 50), -1), ((3, 9, 2), 1), ((1, 1), 0)]
    for shape, axis in shapes[1:3] if target.device else shapes:
        x = np.random.default_rng(0).normal(size=shape).astype("float32")
        identical(run(fn, x, axis=axis), looped(cusum, np.float32(0), x, axis, reverse))


def test_state_input_and_output_have_their_own_structures(target):
    def kalman(state, x, noise):
        (mean, variance), count = state
        value, missing = x
        gain = (variance + 1) / (variance + 1 + noise) * ~missing
        mean = mean + gain * (value - mean)
        return ((mean, (variance + 1) * (1 - gain)), count + missing), mean

    @opdef.jit
    def fn(values, missing, start, noise):
        initial = (start, 1.0), np.int16(0)
        return topi.recur(lambda s, x: kalman(s, x, noise), initial, (values, missing), axis=0)

    values, missing, start = sample((30, 5), "f8"), sample((30, 1), "bool"), sample(5, "f8", 1)
    state, ys = ((start, np.ones(5)), np.zeros(5, "int16")), []
    for x in zip(values, missing):
        state, y = kalman(state, x, 4.0)
        ys.append(y)
    same(run(fn, values, missing, start, 4.0), (state, np.array(ys)), atol=1e-13)


def test_a_step_may_emit_a_tuple_or_nothing(quick_target):
    x = sample((3, 20), "int32")
    pair = opdef.jit(lambda x: topi.recur(lambda s, x: (s + x, (s, x > 0)), 0, x))
    total = x.cumsum(1, "int32")
    same(run(pair, x), (total[:, -1], (total - x, x > 0)))
    same(run(opdef.jit(lambda x: topi.recur(lambda s, x: (s + x, None), 0, x)[0]), x), total[:, -1])


def test_a_step_walks_a_table(target):
    table, symbols = sample((5, 5), "uint8"), sample((4, 60), "uint8", 1)

    def machine(table):
        return lambda state, x: (table[state, x], state)

    fn = opdef.jit(lambda table, symbols: topi.recur(machine(table), np.uint8(0), symbols))
    same(run(fn, table, symbols), looped(machine(table), np.zeros(4, "uint8"), symbols, 1))


def test_no_steps_leave_the_initial_state(quick_target):
    fn = opdef.jit(lambda x, start: topi.recur(cusum, start, x))
    x, start = np.zeros((3, 0)), np.arange(3.0)
    same(run(fn, x, start), (start, x))


def test_a_half_state_is_rounded_once(quick_target):
    fn = opdef.jit(lambda x: topi.recur(lambda s, x: (s + x, None), np.float16(2040), x)[0])
    same(run(fn, np.ones(100, "float16")), np.float16(2140))


def test_a_fused_product_is_not_contracted_into_the_step(target):
    def add(total, x):
        return total + x, total

    a, b = np.random.default_rng(0).normal(size=(2, 40, 33)).astype("float32")
    fn = opdef.jit(lambda a, b: topi.recur(add, 0.0, a * b, 0))
    identical(run(fn, a, b), looped(add, np.zeros(33, "float32"), a * b, 0))


@pytest.mark.parametrize(
    ("step", "initial", "message"),
    [
        (lambda s, x: s + x, 0.0, r"expected \(state, y\)"),
        (lambda s, x: ((s, s), x), 0.0, "new state: expected a single value .* a tuple of 2"),
        (lambda s, x: (s, "y"), 0.0, "step's result: expected a number"),
        (cusum, np.zeros((2, 3)), "initial: expected a shape that broadcasts to"),
    ],
)
def test_a_wrong_step_is_explained(step, initial, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.jit(lambda x: topi.recur(step, initial, x))(np.ones((2, 3)))
