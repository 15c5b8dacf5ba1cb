"""`x.at[index]`, against NumPy's `ufunc.at`, alone and in a step."""

import operator

import numpy as np
import pytest
from gradients.differences import agrees, normal
from support import DTYPES, function_of, run, same, sample, seeds

import opdef
import topi

UFUNCS = {
    "set": operator.setitem,
    "add": np.add.at,
    "max": np.maximum.at,
    "min": np.minimum.at,
}
IJ = np.array([2, 0, -2, 2]), np.array([[1], [-1]])
# Indices into an array of the shape (4, 3, 5).
KEYS = {
    "rows": lambda i, j: i,
    "one element": lambda i, j: (i[0], 1, i[2], ...),
    "a middle axis": lambda i, j: (slice(None), i),
    "axes apart": lambda i, j: (i, slice(1, None), j),
    "the last axis": lambda i, j: (..., j),
    "slices": lambda i, j: (slice(None, None, -2), None, 1, slice(1, 4)),
    "a row and a slice": lambda i, j: (i[2], slice(None), slice(2, None)),
    "a list": lambda i, j: ([1, 1, 3], 0),
    "everything": lambda i, j: ...,
}


def updated(x, key, values, method):
    result = x.copy()
    UFUNCS[method](result, key, values)
    return result


@pytest.mark.parametrize("seed", seeds(2, 4 * len(KEYS)))
def test_an_update_gives_what_numpy_does(target, seed):
    key, method = [*KEYS.values()][seed % len(KEYS)], [*UFUNCS][seed % 4]
    x = sample((4, 3, 5), "float32", seed)
    values = sample(x[key(*IJ)].shape, "float32", seed + 1)
    found = run(opdef.jit(lambda x, v, *ij: getattr(x.at[key(*ij)], method)(v)), x, values, *IJ)
    same(found, updated(x, key(*IJ), values, method))


@pytest.mark.parametrize("seed", seeds(2, 4 * len(KEYS)))
def test_a_state_is_updated_step_by_step(target, seed):
    key, method = [*KEYS.values()][seed % len(KEYS)], [*UFUNCS][seed % 4]
    rng, series = np.random.default_rng(seed), [(), (2,), (19,)][seed % 3]
    x, i = sample((*series, 4, 3, 5), "float32", seed), rng.integers(-3, 3, (3, *series, 4))

    def step(state, i, update):
        at = key(i, i[:2, None] // 2)
        return update(state, at, state[::-1][at] + 1), state[i[0], i[1]] * 1

    def loop(x, i):
        def update(state, at, values):
            return getattr(state.at[at], method)(values)

        return topi.recur(lambda s, i: step(s, i, update), x, i, 0, loop_ndim=1 + len(series))

    final, ys = x.copy(), np.zeros((3, *series, 5), "float32")
    for t, *at in np.ndindex(3, *series):
        final[*at], ys[t, *at] = step(final[*at], i[t, *at], lambda *a: updated(*a, method))
    same(run(opdef.jit(loop), x, i), (final, ys))


@pytest.mark.sweep(4)
@pytest.mark.parametrize("dtype", [*DTYPES, "complex64"])
def test_every_dtype_can_be_updated(quick_target, dtype):
    x, v, i = sample(5, dtype), sample(4, dtype, 1), IJ[0]
    found = run(opdef.jit(lambda x, v, i: (x.at[i].set(v), x.at[i].add(v))), x, v, i)
    same(found, (updated(x, i, v, "set"), updated(x, i, v, "add")))


def test_the_old_value_stays_for_those_who_read_it(target):
    def shuffled(x, i):
        swapped = x.at[i[0]].set(x[i[1]]).at[i[1]].set(x[i[0]])
        other = x.at[i[0]].add(swapped[i[0]])
        return swapped, other[i[1]] + x[i[0]], swapped + x, other.at[1:].set(other[:-1])

    def in_a_step(x, i):
        return topi.recur(lambda s, i: ((r := shuffled(s, i))[3], r), x, i, 0, loop_ndim=1)[1]

    def plain(x, i):
        swapped = updated(x, i, x[i[::-1]], "set")
        other = updated(x, i[0], swapped[i[0]], "add")
        return swapped, other[i[1]] + x[i[0]], swapped + x, np.r_[other[0], other[:-1]]

    x, i = np.arange(1, 6, dtype="int32") ** 2, np.array([[1, 3], [4, 0]])
    first = plain(x, i[0])
    same(run(opdef.jit(shuffled), x, i[0]), first)
    same(run(opdef.jit(in_a_step), x, i), tuple(map(np.stack, zip(first, plain(first[3], i[1])))))


def test_an_index_out_of_range_raises_or_is_dropped(target):
    def written(x, i, *, mode):
        return x.at[1, i].set(7, mode=mode)

    def in_a_step(x, i, *, mode):
        step = lambda s, i: (written(s, i, mode=mode), None)  # noqa: E731
        return topi.recur(step, x, i, 0, loop_ndim=1)[0]

    x, i = np.zeros((3, 4), "int32"), np.array([4, -5, -1, 2**62])
    for fn in map(opdef.jit, (written, in_a_step)):
        same(run(fn, x, i, mode="drop"), updated(x, (1, 3), 7, "set"))
        with pytest.raises(opdef.BoundsError, match=r"out of range in x\.at"):
            run(fn, x, i, mode="raise")


def test_a_mask_selects_as_in_numpy(cpu_target):
    same(opdef.jit(lambda x: x.at[x > 1].set(-x[x > 1]))(IJ[0]), np.array([-2, 0, -2, -2]))


def test_sixteen_bit_sums_do_not_stall(cpu_target):
    counted = opdef.jit(lambda x, i: x.at[i].add(1))
    same(counted(np.zeros(2, "float16"), np.ones(4096, "int32")), np.array([0, 4096], "float16"))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("method", UFUNCS)
def test_transforms_work_through_an_update(cpu_target, method):
    def fn(x, v, i=IJ[0]):
        return getattr(x.at[i], method)(v), getattr(x.at[i[0], 1:], method)(v[0, 1:])

    x, v = normal(4, 3), normal(4, 3, seed=1)
    agrees(fn, x, v)
    fn, keys = opdef.jit(fn), np.stack([IJ[0], IJ[0] // 2])
    ends = [fn(x + shift, v - shift) for shift in (1e-6, -1e-6)]
    tangents = opdef.jvp(fn, (x, v), (np.ones_like(x), -np.ones_like(v)))[1]
    same(tangents, tuple((a - b) / 2e-6 for a, b in zip(*ends)), 1e-6, 1e-6)
    expected = tuple(map(np.stack, zip(*(fn(x, v, i) for i in keys))))
    same(opdef.vmap(fn, (None, None, 0))(x, v, keys), expected, 1e-12)


@pytest.mark.slow
@pytest.mark.ci
def test_transforms_work_through_updates_of_a_state(cpu_target):
    def fn(x, v):
        def step(state, element):
            i, v = element
            return state.at[i].add(state[i[0]] * v).at[i[1]].set(v[0]), state[i[1]]

        return topi.recur(step, x, (np.array([[0, 0], [2, 1], [1, 0]]), v), 0, loop_ndim=1)

    x, v = normal(3), normal(3, 2)
    agrees(fn, x, v)
    ends = [opdef.jit(fn)(x + shift, v) for shift in (1e-6, -1e-6)]
    tangents = opdef.jvp(opdef.jit(lambda x: fn(x, topi.reshape(v, v.shape))), (x,), (x * 0 + 1,))
    same(tangents[1], tuple((a - b) / 2e-6 for a, b in zip(*ends)), 1e-6, 1e-6)


@pytest.mark.slow
def test_an_operator_that_updates_passes_its_check():
    @opdef.define(reference=lambda x, i: updated(x, i % len(x), x[:1], "add"))
    def bumped(x, i):
        return x.at[i % x.shape[0]].add(x[:1])

    assert not opdef.check(bumped, normal(4, 3), IJ[0], targets=["llvm"]).unchecked


def test_a_step_copies_no_state_that_it_only_updates():
    def step(state, i):
        swapped = state.at[i[0]].set(state[i[1]]).at[i[1]].set(state[i[0]])
        return topi.scatter(swapped, i, 1.0, reduce="add"), None

    fn = opdef.jit(lambda x, i: topi.recur(step, x, i, 0, loop_ndim=1)[0])
    found = fn(np.arange(3, dtype="f4"), np.array([[0, 2], [1, 1]]))
    same(found, np.array([3, 3, 1], "f4"))
    kernel = fn._latest()[0].program.steps[-2].kernel
    assert not kernel.before and "float32" not in {
        dtype.name for dtype, n in zip(kernel.buffers, kernel.buffer_sizes) if n.op != "const"
    }


def test_expressions_have_it_and_print_it():
    x, i = sample((4, 3), "int32"), IJ[0]
    function = function_of(lambda x, i: x.at[i, 1:].add(2).at[0].set(x[1], mode="drop"), x, i)
    expected = updated(updated(x, np.s_[i, 1:], 2, "add"), 0, x[1], "set")
    same(opdef.build(opdef.parse(str(function)))(x, i), expected)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x.at[0].set(0.5), "would lose its fractions"),
        (lambda x: x.at[x / 2].set(0), "expected an integer index"),
        (lambda x: x.at[:2].set(x[:3]), "does not broadcast"),
        (lambda x: x.at[0].set(1, mode="clip"), "expected 'raise' or 'drop'"),
    ],
)
def test_what_has_no_meaning_is_refused(fn, message):
    with pytest.raises(opdef.TypeInferenceError, match=message):
        opdef.jit(fn)(np.arange(4))


@pytest.mark.parametrize("key", [..., slice(None, 2)], ids=["all", "some"])
def test_values_that_are_stored_first_replace_the_old_ones(quick_target, key):
    x, values = np.arange(12.0).reshape(4, 3), -np.arange(1.0, 13).reshape(4, 3)[key]
    expected = x.copy()
    expected[key] = values
    same(run(opdef.jit(lambda x, v: x.at[key].set(v)), x, values.copy("F")), expected)
    expected[key] = values.cumsum(0)
    same(run(opdef.jit(lambda x, v: x.at[key].set(topi.cumsum(v, 0))), x, values), expected)
