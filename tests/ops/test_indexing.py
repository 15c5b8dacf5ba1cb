"""Slices, reshapes, transposes and gathers against NumPy, and the checks on indices."""

import random

import numpy as np
import pytest
from support import executors, function_of, run, same, sample

import opdef
import topi

X = np.arange(60, dtype="int32").reshape(3, 4, 5)


def symbolic(fn, ndim, dtype="int32"):
    x = opdef.var("x", tuple("nmk"[:ndim]), dtype)
    return opdef.Function([x], fn(x))


def random_key(rng):
    def bound():
        return rng.choice([None, None, 0, 1, 2, 5, -1, -2, -9, 2**70, -(2**70)])

    def item():
        return rng.choice(
            [slice(bound(), bound(), rng.choice([None, 1, 2, 7, -1, -2]))] * 3 + [0, -1]
        )

    key = [item() for _ in range(rng.randint(0, 3))]
    for extra in rng.sample([None, None, ...], rng.randint(0, 2)):
        key.insert(rng.randint(0, len(key)), extra)
    return tuple(key)


@pytest.mark.parametrize("seed", range(10))
def test_slices_of_slices_for_any_size(quick_target, seed):
    rng = random.Random(seed)
    keys = [(random_key(rng), rng.choice([..., np.s_[None, ...]])) for _ in range(4)]

    def views(x):
        return tuple(x[key][again][None][..., ::-2] for key, again in keys)

    module, jitted = opdef.build(symbolic(views, 3)), opdef.jit(lambda x: views(x[..., :]))
    for x in (X, X[:1, :1, :1].copy(), X.reshape(10, 3, 2)):
        same(run(module, x), views(x))
    same(run(module, X), views(X))
    if quick_target.kind == "generic":
        same(jitted(X), views(X))


def test_every_slice_of_every_short_length():
    bounds = [None, -5, -2, -1, 0, 1, 3]
    slices = [slice(a, b, step) for a in bounds for b in bounds for step in (1, 3, -1, -2)]
    module = opdef.build(symbolic(lambda x: tuple(x[s] for s in slices), 1), "generic")
    for n in range(7):
        x = np.arange(n, dtype="int32")
        same(module(x), tuple(x[s] for s in slices))


I, J = np.array([2, -1, 0]), np.array([[1], [-4]])  # noqa: E741


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i, j: x[i],
        lambda x, i, j: x[i, j],
        lambda x, i, j: x[:, j, i],
        lambda x, i, j: x[i, :, j],
        lambda x, i, j: x[0, :, i],
        lambda x, i, j: x[None, i, None, j],
        lambda x, i, j: x[1:, 1, ..., i],
        lambda x, i, j: x[..., [0, 0, 4]],
    ],
)
def test_gathers_follow_numpy(quick_target, pick):
    same(run(opdef.jit(pick), X, I, J), pick(X, I, J))
    same(run(opdef.build(function_of(pick, X, I, J)), X, I, J), pick(X, I, J))


CALLS = [
    ("reshape", ((5, -1, 2),)),
    ("reshape", ([60, 1],)),
    ("transpose", ((1, -1, 0),)),
    ("flip", ((0, -1),)),
    ("expand_dims", ((0, 2),)),
    ("split", ([1, -1, 9], -1)),
    ("split", (np.array([2]),)),
    ("take", (J,)),
    ("take", (J, 1)),
    ("take", (2, -1)),
    ("take", (np.array([], "uint8"), 0)),
    ("take_along_axis", (np.argsort(-X % 7, 1), 1)),
    ("take_along_axis", (J[None], 1)),
    ("take_along_axis", (I, None)),
]


@pytest.mark.parametrize(("name", "args"), CALLS, ids=[name for name, _ in CALLS])
def test_operators_have_numpys_meaning(quick_target, name, args):
    expected = getattr(np, name)(X, *args)
    if name == "split":
        expected, args = tuple(expected), [np.asarray(x).tolist() for x in args]
    same(run(opdef.get_op(name), X, *args), expected)


def test_an_array_serves_as_a_tuple_attr():
    same(opdef.split(X, np.array([1, 2]), target="generic"), tuple(np.split(X, [1, 2])))


def test_squeeze_follows_each_calls_shape(quick_target):
    for shape in [(2, 3), (1, 3), (1, 1), (0, 1), (2, 3)]:
        x = sample(shape, "int8")
        same(run(opdef.squeeze, x), np.squeeze(x))
    same(run(opdef.squeeze, X[:1, :1], 1), X[:1, 0])


def test_a_chain_of_views_is_one_kernel_and_no_copy(target):
    def views(x):
        return x.transpose(2, 0, 1).reshape(5, 12)[::-1, 1::2].T[None] + 1

    module = opdef.build(function_of(views, X))
    same(run(module, X), views(X))
    assert (module.num_kernels, module.arena_bytes) == (1, 0)


@pytest.mark.parametrize("key", [np.s_[:1], np.s_[-1:], np.s_[1:2], np.s_[:, -2:-1]], ids=str)
def test_a_slice_of_length_one_broadcasts(quick_target, key):
    def centred(x):
        return x - x[key], opdef.broadcast_to(x[key], x.shape)

    for fn in (opdef.jit(centred), *executors(symbolic(centred, 2))):
        for x in (X[0], X[1, :2, :2].copy()):
            same(run(fn, x), (x - x[key], np.broadcast_to(x[key], x.shape)))


def test_a_length_that_comes_out_as_one_broadcasts_in_a_jitted_function(quick_target):
    fn = opdef.jit(lambda x: x * x[::4])
    same(run(fn, X), X * X[::4])
    with pytest.raises(opdef.TypeInferenceError, match="do not broadcast"):
        run(fn, X.reshape(5, 4, 3))


@pytest.mark.parametrize("index", [5, -6, 2**31, 2**63 - 1, -(2**63), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_raises(target, index):
    indices = np.array([index] * 3)
    indices[:2] = 0
    with pytest.raises(IndexError, match="take: an index is out of range") as caught:
        run(opdef.take, X[0, 0], indices)
    assert isinstance(caught.value, opdef.OpdefError)
    same(run(opdef.take, X[0, 0], indices[:2]), X[0, 0, [0, 0]])


def test_nothing_can_be_taken_from_an_empty_axis(target):
    with pytest.raises(IndexError):
        run(opdef.take, np.zeros(0, "int32"), np.array([0]))


BAD_READS = {
    "next": lambda x, i: topi.compute(x.shape, lambda k: x[k + 1]),
    "previous": lambda x, i: topi.compute(x.shape, lambda k: x[k - 1]),
    "wrapping": lambda x, i: topi.compute(x.shape, lambda k: x[k * 2**62]),
    "constant": lambda x, i: x + x[100],
    "row": lambda x, i: topi.compute((2,), lambda k: x.reshape(2, -1)[0, i[k] - 2]),
    "into a scan": lambda x, i: topi.cumsum(x[i]),
    "into a sum": lambda x, i: topi.sum(x[i]),
    "into a mask": lambda x, i: topi.compact(x[i] > 0, i),
    "into a column": lambda x, i: topi.compact(i > 0, x[i]),
    "out of a scan": lambda x, i: x[topi.cumsum(i)],
    "initial": lambda x, i: topi.cumsum(x, initial=x[i[1]]),
    "step": lambda x, i: topi.recur(lambda at, _: (at + 1, x[at]), 1, x)[1],
    "state": lambda x, i: topi.recur(lambda s, k: (s + x[k], None), 0, i)[0],
    "piece": lambda x, i: topi.concatenate([x, x[i]]),
}


@pytest.mark.parametrize("shift", [58, 60, 61, 62, 63])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_huge_step_is_harmless_at_index_zero(quick_target, shift, dtype):
    def read(x, i):
        far = topi.compute(x.shape, lambda k: x[k * 2 ** min(shift, 62)] + x[2 * k])
        return far + x[i << shift]

    same(run(opdef.jit(read), np.ones(1, dtype), np.zeros(40, "int64")), np.full(40, 3, dtype))


@pytest.mark.parametrize("name", BAD_READS)
def test_every_kind_of_stage_checks_its_reads(target, name):
    if target.device and name not in ("into a scan", "into a column", "step"):
        pytest.skip("the emulator takes a sample")
    with pytest.raises(opdef.BoundsError):
        run(opdef.jit(BAD_READS[name]), np.arange(6), np.array([2, 6]))


def test_a_read_in_the_branch_not_taken_is_no_error(target):
    @opdef.jit
    def guarded(x, at):
        inside = (at >= 0) & (at < x.size)
        return (
            topi.compute(x.shape, lambda k: topi.where(k + 1 < x.size, x[k + 1], -1)),
            topi.compute(at.shape, lambda k: topi.where(inside[k], x[at[k]], -1)),
        )

    at = np.array([2, -(2**60), 3, 2**60])
    same(run(guarded, np.arange(3), at), (np.array([1, 2, -1]), np.array([2, -1, -1, -1])))


def test_index_arithmetic_floors_and_survives_a_zero_divisor(quick_target):
    def formulas(i, n):
        return (
            (i - 3) // 2,
            (i - 3) % 4,
            i // n,
            i % n,
            (i * n + 1) // n,
            (i * n) // n,
            i // (n - 2),
        )

    fn = opdef.jit(lambda x, y: topi.compute(x.shape, lambda i: formulas(i, y.size)))
    for n in (0, 1, 2, 3):
        with np.errstate(all="ignore"):
            same(run(fn, np.zeros(7), np.zeros(n)), formulas(np.arange(7), n))


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: opdef.reshape(X, (7, -1)), ValueError, r"reshape: .*60 elements to \(7, -1\)"),
        (lambda: opdef.reshape(X, (-1, -1)), ValueError, "reshape: .*at most one -1"),
        (lambda: opdef.reshape(X, (-2, 30)), ValueError, "reshape: shape: .*got -2"),
        (lambda: opdef.reshape(X[:0], (0, -1)), ValueError, "reshape: .*ambiguous"),
        (lambda: opdef.transpose(X, (0, 1)), ValueError, "transpose: axes: .*3 axes"),
        (lambda: opdef.transpose(X, (0, 1, 1)), ValueError, "transpose: .*distinct"),
        (lambda: opdef.squeeze(X, 1), ValueError, "squeeze: .*axis 1, of length 4"),
        (lambda: opdef.flip(X, 3), IndexError, "flip: axis 3 is out of range"),
        (lambda: opdef.broadcast_to(X, (3, 4, 6)), ValueError, "broadcast_to: size 5 .* 6"),
        (lambda: opdef.split(X, 2), ValueError, "split: 2 equal sections leave 1 over"),
        (lambda: opdef.take(X, [0.5]), TypeError, "take: expected an integer index, got float64"),
        (lambda: opdef.take_along_axis(X, I, 0), ValueError, "indices: expected rank 3, got 1"),
        (lambda: opdef.jit(lambda x: x[3])(X), IndexError, "out of range on axis 0"),
        (lambda: opdef.jit(lambda x: x[:, -5])(X), IndexError, "out of range on axis 1"),
        (lambda: opdef.jit(lambda x: x[0, 0, 0, 0])(X), IndexError, "at most 3 indices"),
        (lambda: opdef.jit(lambda x: x[::0])(X), ValueError, "step"),
        (
            lambda: opdef.jit(lambda x: x[..., x > 0])(X),
            TypeError,
            "topi.compact selects by a mask",
        ),
    ],
)
def test_bad_input(call, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        call()
    assert isinstance(caught.value, opdef.OpdefError)
