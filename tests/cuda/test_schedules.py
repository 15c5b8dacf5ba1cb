"""Each schedule, at the sizes where it begins, ends and leaves a part over."""

import numpy as np
import pytest
from support import DTYPES, identical, junk, run, same, sample, to_device

import opdef
import topi
from topi.ir.dtypes import as_dtype

# (outer, length, inner). Rows: serial, part of a block, a whole block, and several tiles.
ROWS = [(300, 1, 1), (300, 7, 1), (70, 9, 1), (70, 32, 1), (70, 33, 1), (9, 300, 1), (3, 2048, 1)]
ROWS += [(2, 2049, 1), (1, 4096, 1), (3, 4097, 1), (1, 8193, 1), (2, 21003, 1)]
COLUMNS = [(5, 3, 61), (2, 31, 70), (40, 33, 3), (3, 200, 5), (1, 2500, 3), (2, 1100, 11)]
COLUMNS += [(1, 150, 1030), (1, 33, 16390)]
SHAPES = ROWS + COLUMNS


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def affine_oracle(a, b, state):
    states = np.empty_like(b)
    for t in range(b.shape[1]):
        state = states[:, t] = a[:, t] * state + b[:, t]
    return states


def odd_numbers(shape, seed):
    """Integer gates that never wrap to zero, so that every element bears on all later results."""
    return np.random.default_rng(seed).integers(0, 2**31, shape, "uint32") * 2 + 1


@opdef.jit
def affine(a, b):
    return topi.scanop((a, b), compose, (1, 0), axis=1)[1]


@opdef.jit
def affine_with_every_option(a, b, first):
    options = {"exclusive": True, "reverse": True, "initial": (1, first), "return_final": True}
    (_, states), (_, final) = topi.scanop((a, b), compose, (1, 0), axis=1, **options)
    return states, final


@opdef.jit
def affine_total(a, b):
    return topi.reduce((a, b), compose, (1, 0), axis=1)[1]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_operands_keep_their_order(cuda, shape):
    a, b = odd_numbers(shape, 0), odd_numbers(shape, 1)
    expected = affine_oracle(a, b, 0)
    same(run(affine, a, b, out=junk(shape, "uint32")), expected)
    same(run(affine_total, a, b), expected[:, -1])


@pytest.mark.parametrize("shape", SHAPES[1::2], ids=str)
def test_exclusive_reverse_with_carry_and_final(cuda, shape):
    a, b = odd_numbers(shape, 0), odd_numbers(shape, 1)
    first = odd_numbers(shape[::2], 2)
    states = affine_oracle(a[:, ::-1], b[:, ::-1], first)
    shifted = np.concatenate([first[:, None], states[:, :-1]], 1)[:, ::-1]
    same(run(affine_with_every_option, a, b, first), (shifted, states[:, -1]))


@pytest.mark.parametrize("shape", [*SHAPES, (1, 70001, 1), (2, 9000, 3), (3, 0, 2)], ids=str)
def test_sum(cuda, shape):
    x = sample(shape, "float32")
    same(run(opdef.jit(lambda x: topi.sum(x, 1)), x), x.sum(1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_over_several_tiles(cuda, dtype):
    x = sample(9001, dtype)
    result = as_dtype("int64" if dtype == "bool" else dtype)
    same(run(opdef.cumsum, x, dtype=result), np.cumsum(x.astype("int64")).astype(result))


@pytest.mark.parametrize("shape", [(1, 1, 1), (130, 8, 1), (70, 101, 1), (3, 70, 50)], ids=str)
def test_recurrence(cuda, shape):
    @opdef.jit
    def clipped(x):
        return topi.recur(lambda s, x: (topi.maximum(s + x, 0), s), 0, x, axis=1)

    x = sample(shape, "float32")
    state, ys = np.zeros(shape[::2], "float32"), np.empty_like(x)
    for t in range(shape[1]):
        ys[:, t], state = state, np.maximum(state + x[:, t], 0)
    same(run(clipped, x), (state, ys))


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("n", [1, 8192, 25001])
def test_compaction(cuda, n, density):
    x = np.random.default_rng(0).random(n, "float32")
    select = opdef.jit(lambda x, limit: topi.compact(x < limit, x))
    same(run(select, x, float(density)), x[x < density])
    same(run(opdef.nonzero, x < density), np.argwhere(x < density))


@pytest.mark.parametrize("shape", [(70, 20), (5, 700), (9000,)], ids=str)
def test_in_place_and_misaligned(cuda, shape):
    x = sample(shape, "float32")
    memory = to_device(np.concatenate([[9], x.ravel(), [9]]).astype("float32"))
    view = memory[1:-1].reshape(shape)
    opdef.cumsum(view, -1, out=view)
    same(memory, np.concatenate([[9], x.cumsum(-1).ravel(), [9]]).astype("float32"))


def test_transposed_map(cuda):
    x, y = sample((70, 131), "float32"), sample((131, 70), "float32", 1)
    same(run(opdef.jit(lambda x, y: x.T + y), x, y), x.T + y)


@pytest.mark.parametrize("count", [3, 30])
def test_loads_that_outgrow_shared_memory_change_no_bit(cuda, count):
    xs = tuple(np.random.default_rng(0).normal(size=(count, 9000)))
    fused = opdef.jit(lambda xs: topi.cumsum(sum(xs[1:], xs[0])))
    same(run(fused, xs), run(opdef.cumsum, sum(xs[1:], xs[0])))


@pytest.mark.parametrize("shape", [(60, 20), (9, 300), (3, 5000)], ids=str)
def test_strides_change_no_bit(cuda, shape):
    x = np.random.default_rng(0).normal(size=shape)
    both = opdef.jit(lambda x: (topi.cumsum(x, 1), topi.sum(x, 1)))
    same(run(both, np.asfortranarray(x)), run(both, x))


def test_a_state_too_large_for_tiles(cuda):
    def add_all(early, late):
        return tuple(x + y for x, y in zip(early, late))

    x = sample(300, "int64")
    sums = opdef.jit(lambda x: topi.scanop(tuple(x + k for k in range(20)), add_all, 0)[-1])
    same(run(sums, x), np.cumsum(x + 19))


def test_float16_converts_exactly(cuda):
    """Every float16, and the float64 values at and on either side of each tie between two."""
    every = np.arange(1 << 16, dtype="uint16").view("float16")
    finite = every[:0x7C00].astype("float64")
    ties = (finite + np.append(finite[1:], 65536)) / 2
    near = np.concatenate([ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    convert = opdef.jit(lambda h, x: (h.astype("float32"), topi.copysign(1, h), x.astype(h.dtype)))
    with np.errstate(all="ignore"):
        expected = every.astype("float32"), np.copysign(1, every), near.astype("float16")
        identical(run(convert, every, near), expected)


def test_subnormals_are_kept_and_nothing_is_contracted(cuda):
    tiny = np.full(100, 1e-42, "float32")
    same(run(opdef.cumsum, tiny), np.cumsum(tiny))
    x = np.array([1 + 2.0**-12, 1e-20], "float32")
    y = np.array([1 + 2.0**-11, 0], "float32")
    same(run(opdef.jit(lambda x, y: x * x - y), x, y), x * x - y)
