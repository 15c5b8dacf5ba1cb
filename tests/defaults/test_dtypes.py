"""A loop's integers never wrap unasked, its state widens, and its 16-bit floats are widened."""

import numpy as np
import pytest
from support import run, same

import opdef
import topi
from topi.ir.dtypes import as_dtype

BFLOAT16 = as_dtype("bfloat16")
WRAPS = r'does not fit u?int\d+; pass dtype="int64"'
BYTES = np.array([200, 100], "u1")


@pytest.mark.parametrize(
    "call",
    [
        lambda: run(opdef.cumsum, BYTES),
        lambda: run(opdef.cumsum, BYTES, by=np.zeros(2, int)),
        lambda: run(opdef.cumsum, BYTES, window=2),
        lambda: run(opdef.cumsum, np.full(3, 2**30, "i4")),
        lambda: run(opdef.cumsum, np.full(3, -(2**30), "i4"), reverse=True),
        lambda: run(opdef.cumsum, BYTES, exclusive=True, include_initial=True),
        lambda: run(opdef.cumprod, np.arange(1, 15, dtype="i4")),
        lambda: run(opdef.cumprod, np.full(5, 2**16, "u4"), window=4),
        lambda: run(opdef.jit(lambda x: opdef.cumprod(x)[-1]), np.full(64, 2, "i1")),
        lambda: run(opdef.jit(lambda x: topi.cumsum(x)[-1]), np.array([100, 100, 0], "i1")),
        lambda: run(opdef.jit(lambda x: topi.cumsum(x, 0, loop_ndim=1)), BYTES[:, None]),
        lambda: run(opdef.vmap(opdef.cumsum), np.stack([BYTES // 9, BYTES])),
    ],
)
def test_a_result_that_does_not_fit_is_refused(quick_target, call):
    with pytest.raises(opdef.RangeError, match=WRAPS):
        call()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4"])
def test_each_place_of_a_long_row_is_checked(target, dtype):
    limits = np.iinfo(dtype)
    x = np.zeros(3000, dtype)
    x[[5, 2999]] = limits.max, 1
    with pytest.raises(opdef.RangeError, match=WRAPS):
        run(opdef.cumsum, x)
    same(run(opdef.cumsum, x[:-1]), np.cumsum(x[:-1], dtype=dtype))


def test_only_results_have_to_fit(quick_target):
    same(run(opdef.cumsum, BYTES, exclusive=True), np.array([0, 200], "u1"))
    same(run(opdef.cumsum, BYTES, by=np.arange(2)), BYTES)
    x = np.array([-100, 100, 100, -100, -100], "i1")
    same(run(opdef.cumsum, x, window=3), np.array([-100, 0, 100, 100, -100], "i1"))
    same(run(opdef.cumprod, np.array([-2, 64, 0, 100], "i1")), np.array([-2, -128, 0, 0], "i1"))


def test_a_dtype_that_is_asked_for_wraps(quick_target):
    same(run(opdef.cumsum, BYTES, dtype="uint8"), np.array([200, 44], "u1"))
    same(run(opdef.cumsum, BYTES, dtype="int64"), np.array([200, 300]))
    x = np.arange(1, 15, dtype="i4")
    same(run(opdef.jit(lambda x: topi.cumprod(x)), x), np.cumprod(x, dtype="i4"))


def test_dask_checks_across_chunks():
    da = pytest.importorskip("dask.array")
    x = np.array([-100, 0, 100, 100, 20, 20], "i1")
    same(opdef.cumsum(da.from_array(x[:5], 2)).compute(), np.cumsum(x[:5], dtype="i1"))
    for options in ({}, {"exclusive": True}):
        with pytest.raises(opdef.RangeError, match=WRAPS):
            opdef.cumsum(da.from_array(np.append(x, x[1]), 3), **options).compute()


def test_a_wide_carry_in_is_kept(quick_target):
    f = opdef.jit(lambda x: topi.cumsum(x, initial=np.int64(2**32)))
    same(run(f, np.array([1, 2], "i4")), np.array([2**32 + 1, 2**32 + 3]))


def test_a_python_int_as_a_carry_in_takes_the_dtype_or_is_refused():
    f = opdef.jit(lambda x, start: topi.cumsum(x, initial=start))
    same(f(BYTES // 100, 3), np.array([5, 6], "u1"))
    with pytest.raises(opdef.RangeError, match="300 does not fit uint8"):
        f(BYTES, 300)


def test_mamba_decays_in_bfloat16():
    pytest.importorskip("torch")
    from examples.mamba import selective_scan

    x, rates = np.zeros((1, 1024, 1), BFLOAT16), np.full((1, 1), -1, BFLOAT16)
    start = np.ones((1, 1, 1), BFLOAT16)
    final = selective_scan(x, x + BFLOAT16.type(2**-10), rates, x, x, rates[0], start)[1]
    same(final, np.full((1, 1, 1), np.exp(-1), BFLOAT16))


@pytest.mark.parametrize("loop_ndim", [None, 1])
@pytest.mark.parametrize(
    ("start", "x", "total"),
    [
        (np.int8(0), np.array([100] * 3), np.int64(300)),
        (False, np.array([1, 2, 3]), np.int64(6)),
        (np.float32(0), np.array([1e8, 1, 1, 1]), np.float64(100000003)),
    ],
)
def test_a_state_widens(quick_target, start, x, total, loop_ndim):
    f = opdef.jit(
        lambda x: topi.recur(lambda h, v: (h + v, None), start, x, 0, loop_ndim=loop_ndim)[0]
    )
    same(run(f, x), total)


def test_a_binop_widens_the_result_of_its_operator():
    scan = opdef.define_scan("counted", lambda a, b: a + b + np.int64(100), 0)
    same(scan(np.zeros(3, "i1")), np.array([0, 100, 200]))
    assert opdef.infer_type(scan(opdef.var("x", (3,), "int8"))).dtype == "int64"


@pytest.mark.parametrize("loop_ndim", [None, 1])
def test_a_half_gate_decays(target, loop_ndim):
    def step(total, gate):
        return topi.exp(gate) * total + 1, topi.exp(gate)

    f = opdef.jit(lambda g: topi.recur(step, np.float32(0), g, 0, loop_ndim=loop_ndim))
    gates = np.full(4096, -0.001, BFLOAT16)
    total, ys = run(f, gates)
    same(total, np.float32(984.3), rtol=1e-3)
    assert ys.dtype == BFLOAT16


@pytest.mark.parametrize("loop_ndim", [None, 1])
@pytest.mark.parametrize("use", [lambda w: topi.exp(w[0]), lambda w: 0.999 + w.sum() * 0])
def test_a_captured_half_is_widened(quick_target, loop_ndim, use):
    def both(x, w):
        def binop(total, v):
            return use(w) * total + v

        options = {"axis": 0, "loop_ndim": loop_ndim}
        stepped = topi.recur(lambda h, v: (binop(h, v), None), 0.0, x, **options)[0]
        return stepped, topi.reduce(x, binop, 0, **options)

    totals = run(opdef.jit(both), np.ones(4096, "f4"), np.full(1, -0.001, BFLOAT16))
    same(totals, (np.float32(984), np.float32(984)), rtol=2e-3)


def test_a_cast_in_a_step_still_rounds(quick_target):
    f = opdef.jit(lambda x: topi.recur(lambda h, v: (topi.cast(h + v, "float16"), None), 0, x)[0])
    same(run(f, np.array([2048, 1, 1], "f2")), np.float16(2048))


@pytest.mark.parametrize(
    "options",
    [{"by": np.zeros((2, 3), int)}, {"window": np.ones((3, 1), int)}],
)
def test_keys_and_lengths_never_enlarge_the_data(options):
    with pytest.raises(opdef.TypeInferenceError, match="must broadcast to the data"):
        opdef.cumsum(np.ones(3), axis=-1, **options)
