"""Scans as Relay tested them, and loops that take several dispatches."""

import numpy as np
import pytest
from support import identical, run, same, sample

import opdef
import topi
from strategies.target import backend_for

SHAPES = [(10,), (1000,), (10, 10), (10, 10, 10), (3, 5000), (5000, 3), (1000, 1000), (500_000,)]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_every_shape_and_axis(name, dtype, wgsl):
    rng, is_float = np.random.default_rng(0), dtype.startswith("float")
    for number, shape in enumerate(SHAPES):
        if is_float:
            x = np.exp(rng.normal(0, 0.01, shape)).astype(dtype)
        else:
            x = (2 * rng.integers(-50, 50, shape) + 1).astype(dtype)  # Odd, so no product is 0.
        for axis in (None, *range(len(shape))) if x.ndim > 1 and x.size < 10**6 else range(x.ndim):
            want = getattr(np, name)(x, axis, "f8" if is_float else dtype).astype(dtype)
            # The largest are inclusive or exclusive by turns.
            for exclusive in (False, True) if x.size < 10**5 else [(number + axis) % 2 == 0]:
                if exclusive:
                    want = np.roll(want, 1, axis)
                    np.moveaxis(want, axis or 0, 0)[0] = name == "cumprod"
                got = run(opdef.get_op(name), x, axis=axis, dtype=dtype, exclusive=exclusive)
                same(got, want, 1e-11 if dtype == "float64" else 2**-23)


def clipped(x):
    return topi.recur(lambda s, v: (topi.maximum(s + v, 0),) * 2, 0, x, axis=0)


def test_a_recurrence_of_more_steps_than_a_dispatch_may_take(vulkan, monkeypatch):
    device, submitted = backend_for(vulkan).device, []
    submit = device.submit
    monkeypatch.setattr(device, "submit", lambda some: (submitted.append(len(some)), submit(some)))
    x = sample((140_000, 2), "int32")
    sums = x.cumsum(0, "i4")
    want = sums - np.minimum(np.minimum.accumulate(sums), 0)
    same(run(opdef.jit(clipped), x), (want[-1], want))
    assert sum(submitted) > 2 and max(submitted) == 1  # A watchdog times each submission.


def test_a_long_scan_that_is_all_done_again_in_order(vulkan):
    gates, values = np.full(150_000, 1e10, "f4"), np.zeros(150_000, "f4")
    gates[-3:], values[-3:] = 0.5, 1
    got = run(opdef.linear_recurrence, gates, values)
    assert not got[:-3].any() and got[-3:].tolist() == [1, 1.5, 1.75]


def matrices(x):
    return topi.recur(lambda s, v: (topi.tanh(s @ v),) * 2, x[:, 0], x, axis=1, loop_ndim=2)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("fn", "shape", "iterations"),
    [
        (clipped, (1000, 3), 100),
        (lambda x: opdef.cumprod(x * 1e30 + 0.5), (30_000,), 5000),
        (matrices, (3, 200, 2, 2), 300),
        (matrices, (3, 40, 12, 12), 300),
    ],
)
def test_where_dispatches_end_changes_no_bit(fn, shape, iterations, vulkan, monkeypatch):
    x, device = sample(shape, "float32"), backend_for(vulkan).device
    whole = run(opdef.jit(fn), x)
    monkeypatch.setattr(device, "limits", device.limits._replace(iterations=iterations))
    identical(run(opdef.jit(fn), x), whole)


def test_a_step_that_no_dispatch_can_hold_is_refused(vulkan, monkeypatch):
    device = backend_for(vulkan).device
    monkeypatch.setattr(device, "limits", device.limits._replace(iterations=20))
    with pytest.raises(opdef.UnsupportedError, match=r"one step of a loop .* allows 20 in a"):
        run(opdef.jit(matrices), sample((1, 2, 12, 12), "float32"))


def test_more_blocks_than_one_dimension_holds(vulkan, monkeypatch):
    monkeypatch.setattr(backend_for(vulkan).device, "_max_blocks", 7)
    x = sample((3, 9000), "int32")
    same(run(opdef.jit(lambda x: (topi.cumsum(x, 1), x.T + 1)), x), (x.cumsum(1, "i4"), x.T + 1))
