"""The scan operators and `topi.scanop`, against NumPy and a plain loop."""

import itertools
import random

import numpy as np
import pytest
from support import DTYPES, LAYOUTS, executors, function_of, identical, junk, run, same, sample

import opdef
import topi
from topi.ir.dtypes import as_dtype, highest, is_float, lowest

FLAGS = ("exclusive", "reverse", "include_initial")


def accumulated(ufunc, identity, x, axis=None, dtype=None, **flags):
    """What a scan of one tensor gives, by NumPy's `accumulate`."""
    dtype = as_dtype(dtype or x.dtype)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    x = np.moveaxis(x, axis, 0).astype(dtype).astype("f8" if is_float(dtype) else dtype)
    direction = -1 if flags.get("reverse") else 1
    first = np.full((1, *x.shape[1:]), identity, x.dtype)
    with np.errstate(all="ignore"):
        full = np.concatenate([first, ufunc.accumulate(x[::direction], 0, x.dtype)]).astype(dtype)
    if not flags.get("include_initial"):
        full = full[:-1] if flags.get("exclusive") else full[1:]
    return np.moveaxis(full[::direction], 0, axis)


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def looped(data, binop, identity, axis, initial=None, reset=None, **flags):
    """(scans, finals) of a tuple scan, one step at a time."""
    data = [np.moveaxis(x, axis, 0) for x in data]
    n, rest = len(data[0]), data[0].shape[1:]
    reset = np.zeros(data[0].shape, bool) if reset is None else np.moveaxis(reset, axis, 0)

    def filled(values):
        return tuple(np.broadcast_to(v, rest).astype(x.dtype) for v, x in zip(values, data))

    state, rows = filled(initial or identity), []
    edge = state
    for t in range(n)[:: -1 if flags.get("reverse") else 1]:
        before = tuple(np.where(reset[t], a, b) for a, b in zip(filled(identity), state))
        with np.errstate(all="ignore"):
            state = binop(before, tuple(x[t] for x in data))
        rows.append(before if flags.get("exclusive") else state)
    if flags.get("include_initial"):
        rows = [*rows, state] if flags.get("exclusive") else [edge, *rows]
    rows = rows[::-1] if flags.get("reverse") else rows
    scans = (
        np.array([row[k] for row in rows], x.dtype).reshape(len(rows), *rest)
        for k, x in enumerate(data)
    )
    return tuple(np.moveaxis(x, 0, axis) for x in scans), tuple(map(np.asarray, state))


def affine_by_division(a, b, axis):
    """The uint64 scan under `compose` with no loop. An odd number has an inverse modulo 2**64."""
    products = inverses = np.multiply.accumulate(a, axis)
    for _ in range(5):
        inverses = inverses * (2 - products * inverses)
    return products, products * np.cumsum(b * inverses, axis)


@pytest.mark.sweep(7)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "bool"])
@pytest.mark.parametrize(("name", "ufunc"), [("cumsum", np.add), ("cumprod", np.multiply)])
def test_every_axis_on_both_executors(quick_target, name, ufunc, dtype):
    op, wide = opdef.get_op(name), "int64" if dtype == "bool" else dtype
    for shape in [(10,), (3, 5), (3, 2, 4)]:
        x = sample(shape, dtype)
        options = list(itertools.product([None, *range(-1, len(shape))], [False, True]))
        f = function_of(lambda v, o=options: tuple(op(v, k, exclusive=e) for k, e in o), x)
        expected = tuple(
            accumulated(ufunc, ufunc.identity, x, k, wide, exclusive=e) for k, e in options
        )
        for module in executors(f):
            same(run(module, x), expected)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(target, dtype):
    x = sample((3, 70), dtype)
    same(
        run(opdef.cumsum, x, 1), accumulated(np.add, 0, x, 1, "int64" if dtype == "bool" else None)
    )
    if target.device != "emulator":
        for op, ufunc, edge in [
            (opdef.cummax, np.maximum, lowest),
            (opdef.cummin, np.minimum, highest),
        ]:
            expected = accumulated(ufunc, edge(x.dtype), x, 1, exclusive=True)
            same(run(op, x, 1, exclusive=True), expected)


def test_a_wider_dtype_does_not_wrap_and_the_inputs_own_does_if_asked_for(target):
    x = np.full(100, 2**31 - 1, "int32")
    same(run(opdef.cumsum, x, dtype="int64"), np.cumsum(x, dtype="int64"))
    same(run(opdef.cumsum, x, dtype="int32"), np.cumsum(x, dtype="int32"))


def test_elements_are_cast_before_they_are_combined(quick_target):
    same(run(opdef.cumsum, np.array([0.6, 0.6, 1.6]), dtype="int32"), np.array([0, 0, 1], "int32"))
    same(run(opdef.cumsum, np.array([0, 2, -2]), dtype="bool"), np.array([False, True, True]))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)), ids=str)
def test_flags_on_short_and_empty_inputs(quick_target, flags):
    flags = dict(zip(FLAGS, flags))
    for shape, axis in [((), None), ((0,), 0), ((1,), 0), ((0, 3), 0), ((0, 3), 1), ((4, 3), 0)]:
        x = np.asarray(sample(shape, "float32"))
        expected = accumulated(np.multiply, 1, x, axis, **flags)
        same(run(opdef.cumprod, x, axis, **flags, out=junk(expected.shape, "float32")), expected)


def boundary_shape(rng, limit):
    """A shape and an axis, with sizes on and beside the powers of two."""

    def near(most):
        base = 2 ** rng.randint(0, max(most, 1).bit_length() - 1) * rng.choice([1, 1, 1, 3])
        return max(min(base, most) + rng.choice([-1, 0, 1]), 1)

    sizes = [near(limit)]
    for _ in range(rng.choice([0, 1, 1, 2])):
        sizes.append(rng.choice([2, 3, near(limit // int(np.prod(sizes)))]))
    rng.shuffle(sizes)
    return tuple(sizes), rng.randrange(len(sizes))


def limit_of(target):
    return {"generic": 1024}.get(target.kind, 16384 if target.device else 524288)


@pytest.mark.sweep(10)
@pytest.mark.parametrize("seed", range(16))
def test_sums_around_vector_and_tile_boundaries(quick_target, seed):
    rng = random.Random(seed)
    dtype, lay_out = DTYPES[1 + seed % 12], rng.choice(list(LAYOUTS.values()))
    flags = {name: rng.random() < 0.35 for name in FLAGS}
    for _ in range(12):
        shape, axis = boundary_shape(rng, limit_of(quick_target))
        x = sample(shape, dtype, seed)
        expected = accumulated(np.add, 0, x, axis, **flags)
        same(
            run(opdef.cumsum, lay_out(x), axis, dtype, **flags, out=junk(expected.shape, dtype)),
            expected,
        )


@opdef.jit
def affine(a, b, initial=None, reset=None, *, axis, **flags):
    options = {"initial": initial, "reset": reset, "return_final": True, **flags}
    return topi.scanop((a, b), compose, (1, 0), axis, **options)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("seed", range(4))
def test_a_binop_that_does_not_commute_around_boundaries(target, seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    reverse, lay_out = seed % 2 == 1, LAYOUTS[["contiguous", "strided"][seed // 3]]
    for _ in range(3 if target.device else 20):
        shape, axis = boundary_shape(rng, limit_of(target))
        a, b = numbers.integers(0, 2**64, (2, *shape), "uint64") | np.uint64(1)
        turn = (lambda x, axis=axis: np.flip(x, axis)) if reverse else np.asarray
        expected = affine_by_division(turn(a), turn(b), axis)
        scans, finals = run(affine, lay_out(a), b, axis=axis, reverse=reverse)
        same(scans, tuple(map(turn, expected)))
        same(finals, tuple(np.take(x, -1, axis) for x in expected))


@pytest.mark.sweep(5)
@pytest.mark.parametrize("seed", range(32))
def test_every_option_together(target, seed):
    if target.device and seed not in (7, 24, 31):
        return pytest.skip("the emulator takes a sample")
    *flags, seeded, segmented = (bool(seed >> bit & 1) for bit in range(5))
    flags, numbers = dict(zip(FLAGS, flags)), np.random.default_rng(seed)
    shapes = [((2, 0), 1), ((2, 1), 1), ((3, 67), 1), ((2, 530), 1)] if seed % 3 else []
    for shape, axis in shapes or [((0, 2), 0), ((37, 3), 0), ((5, 70), 0)]:
        a, b = sample(shape, "int32", 1) | 1, sample(shape, "int64", 2)
        initial = (np.int32(3), sample(shape[1 - axis], "int64", 3)) if seeded else None
        reset = numbers.random(shape) < 0.1 if segmented else None
        expected = looped((a.astype("int64"), b), compose, (1, 0), axis, initial, reset, **flags)
        same(run(affine, a, b, initial, reset, axis=axis, dtype="int64", **flags), expected)


def test_the_components_of_a_tuple_broadcast_and_keep_their_dtypes(target):
    def latest_max(early, late):
        wins = late[0] >= early[0]
        return topi.where(wins, late[0], early[0]), topi.where(wins, late[1], early[1])

    f = opdef.jit(lambda x, at: topi.scanop((x, at), latest_max, (topi.lowest, -1), axis=1))
    x, at = sample((3, 200), "float32"), np.arange(200, dtype="int16")
    best = np.maximum.accumulate(x, 1)
    same(run(f, x, at), (best, np.maximum.accumulate(np.where(x == best, at, np.int16(0)), 1)))


def test_an_inclusive_scan_never_touches_the_identity(target):
    wrong = opdef.jit(lambda x: topi.scanop(x, topi.add, 100))
    same(run(wrong, np.ones(1000, "int32")), np.arange(1, 1001, dtype="int32"))
    identical(run(opdef.cumsum, np.full(70, -0.0, "float32")), np.full(70, -0.0, "float32"))


def test_a_binop_closes_over_a_run_time_scalar(target):
    capped = opdef.jit(lambda x, cap: topi.scanop(x, lambda a, b: topi.minimum(a + b, cap), 0))
    x = sample(300, "uint32")
    for cap in (50, 400):
        same(run(capped, x, cap), np.minimum(np.cumsum(x, dtype="uint32"), cap))


def test_a_stream_of_chunks_equals_one_scan(quick_target):
    step = opdef.jit(lambda x, carry: topi.cumsum(x, 1, initial=carry, return_final=True))
    x, carry, parts = sample((3, 100), "int64"), np.zeros(3, "int64"), []
    for chunk in np.split(x, [0, 1, 40, 40], axis=1):
        part, carry = run(step, chunk, carry)
        parts.append(part)
    same((np.concatenate(parts, 1), carry), (x.cumsum(1), x.sum(1)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_float_sums_round_once(quick_target, dtype):
    x = np.random.default_rng(0).integers(0, 2**20, 20_000) / 2**20  # Exact in float64.
    x = x.astype(as_dtype(dtype))
    same(run(opdef.cumsum, x), np.cumsum(x.astype("f8")).astype(x.dtype))


def test_other_half_scans_compute_in_float32(quick_target):
    gate, value = np.ones(3000, "float16"), np.ones(3000, "float16")
    same(run(opdef.linear_recurrence, gate, value), np.arange(1, 3001).astype("float16"))


@pytest.mark.parametrize("seed", range(4))
def test_a_product_is_finite_wherever_the_ordered_one_is(quick_target, seed):
    rng = np.random.default_rng(seed)
    shape, axis = [((70_000,), 0), ((5, 3000), 1), ((3000, 3), 0), ((300, 40), 0)][seed]
    level = rng.uniform(-150, 150, shape) * (rng.random(shape) < 0.02)
    x = 10 ** np.diff(level, axis=axis, prepend=0)
    same(run(opdef.cumprod, x, axis), np.cumprod(x, axis), rtol=1e-9)
    same(run(opdef.prod, x, axis), np.take(np.cumprod(x, axis), -1, axis), rtol=1e-9)


def test_logcumsumexp_does_not_overflow(target):
    x = np.random.default_rng(0).normal(0, 300, (2, 500)).astype("float32")
    expected = np.logaddexp.accumulate(x.astype("f8"), 1).astype("float32")
    same(run(opdef.logcumsumexp, x, 1), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("reverse", [False, True])
def test_linear_recurrence_from_a_state(quick_target, reverse):
    rng = np.random.default_rng(0)
    a, b, h = rng.random((200, 1)), rng.normal(size=(200, 5)), rng.normal(size=5)
    expected = looped(np.broadcast_arrays(a, b), compose, (1, 0), 0, (1, h), reverse=reverse)[0][1]
    same(run(opdef.linear_recurrence, a, b, h, 0, reverse), expected, atol=1e-12)


def test_a_user_defined_scan(target):
    cumor = opdef.define_scan("running_or", lambda a, b: a | b, identity=0)
    x = (1 << np.arange(300) // 10).astype("uint32")
    same(run(cumor, x, exclusive=True), accumulated(np.bitwise_or, 0, x, exclusive=True))


def test_result_dtype_sets_the_default_alone(quick_target):
    total = opdef.define_scan("wide_total", topi.add, 0, result_dtype=lambda dtype: "int64")
    x = np.full(3, 100, "int8")
    same(run(total, x), np.array([100, 200, 300]))
    same(run(total, x, dtype="int8"), np.cumsum(x, dtype="int8"))
    assert opdef.infer_type(total(opdef.const(x))).dtype == "int64"
