"""Sizes and indices stay small and right, however long the chain of views that makes them."""

import sys

import numpy as np
import pytest
from support import run, same

import opdef
import topi
from topi.ir import ranges, sizes


def _library(x):
    return np if isinstance(x, np.ndarray) else opdef


def _rounds(step, count):
    def repeated(x):
        for _ in range(count):
            x = step(x, _library(x))
        return x

    return repeated


@pytest.mark.parametrize(("count", "length"), [(4, 2**20), (30, 2**10)])
def test_repeated_shuffles(target, count, length):
    fn = _rounds(lambda x, _: x.reshape(2, -1).T.reshape(-1), count)
    x = np.arange(length // (4 if target.device == "emulator" else 1), dtype="i4")
    same(run(opdef.jit(fn), x), fn(x))


@pytest.mark.parametrize("step", [sys.maxsize, -sys.maxsize, 2**61])
def test_a_huge_step(target, step):
    x = np.arange(12).reshape(3, 4)
    same(run(opdef.jit(lambda x: x[1::step]), x), x[1::step])


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "step",
    [lambda x, m: m.concatenate((x, x[-1:] + 1)), lambda x, m: m.concatenate((x[1:], x[:1]))],
    ids=["grow", "roll"],
)
def test_repeated_concatenation(target, step):
    fn, x = _rounds(step, 30), np.arange(5)
    same(run(opdef.jit(fn), x), fn(x))
    assert len(repr(fn(opdef.var("x", ("n",))).checked_type)) < 20_000


@pytest.mark.slow
def test_many_pieces(quick_target):
    pieces = tuple(np.full((k % 4, 2), k) for k in range(800))
    same(run(opdef.concatenate, pieces), np.concatenate(pieces))


def test_the_start_of_each_piece_shares_the_sum_before_it():
    starts = sizes.running_totals(sizes.size(f"n{k}") for k in range(800))
    assert max(len(sizes.terms_of(n)) for n in starts) <= 32
    assert sizes.evaluate(starts[-1], dict.fromkeys(starts[-1].leaves, 3)) == 2400


@pytest.mark.parametrize("length", ["n", "3"])
def test_a_size_that_squares_itself_is_refused(length):
    line = "%{1} = reshape(add(expand_dims(%{0}, axis=1), %{0}), shape=(-1,));"
    lines = [line.format(k, k + 1) for k in range(40)]
    text = f"fn (%0: Tensor[({length},), float32]) {{ {' '.join(lines)} %40 }}"
    with pytest.raises(opdef.TypeInferenceError, match="a size is past the limit"):
        opdef.infer_type(opdef.parse(text))


_VIEWS = [
    lambda x, m, k: x.reshape(2, -1).T.reshape(-1),
    lambda x, m, k: x.reshape(-1, 2, 3).transpose(2, 0, 1).reshape(-1),
    lambda x, m, k: x.reshape(-1, 6)[::-1].reshape(-1),
    lambda x, m, k: x.reshape(3, -1)[:, ::-1].T.reshape(-1),
    lambda x, m, k: m.concatenate((x[k:], x[:k])),
    lambda x, m, k: m.concatenate((x, x[-6:] + k)),
    lambda x, m, k: m.concatenate((x[::2], x[1::2], x[k :: 2**62][:0])),
    lambda x, m, k: x[::-1],
]


@pytest.mark.sweep(6)
@pytest.mark.parametrize("seed", range(8))
def test_random_chains_of_views(quick_target, seed):
    rng = np.random.default_rng(seed)
    chain = [(_VIEWS[rng.integers(len(_VIEWS))], int(rng.integers(9))) for _ in range(12)]

    def fn(x):
        for view, k in chain:
            x = view(x, _library(x), k)
        return x

    jitted = opdef.jit(fn)
    for length in (6, 6 * 43_691):
        x = np.arange(length, dtype="i4")
        same(run(jitted, x), fn(x))


@pytest.mark.parametrize("seed", range(20))
def test_what_is_proved_of_a_random_size_is_true(seed):
    rng = np.random.default_rng(seed)
    n, m = sizes.size("n"), sizes.size("m")
    rules = [(ranges.maximum, max), (ranges.minimum, min), (lambda a, b: a - b,) * 2]
    rules += [(lambda a, b: a + b // 2,) * 2]
    points = [(a, b) for a in (0, 1, 2, 7, 50) for b in (0, 1, 3, 60)]
    pool = [*zip((n, m), zip(*points)), (3, [3] * len(points))]
    for _ in range(25):
        (a, xs), (b, ys) = (pool[k] for k in rng.integers(len(pool), size=2))
        symbolic, plain = rules[rng.integers(len(rules))]
        size, values = symbolic(a, b), list(map(plain, xs, ys))
        pool.append((size, values))
        known = [dict(zip((*n.leaves, *m.leaves), point)) for point in points]
        assert [sizes.evaluate(size, at) for at in known] == values
        assert min(values) >= 0 or not ranges.nonnegative(size)


def test_inference_refuses_calls_that_contradict_each_other():
    a = opdef.var("a", ("n",))
    first, second = a + np.ones(3, "f4"), a + np.ones(4, "f4")
    assert (first.shape, second.shape) == ((3,), (4,))
    for graph in ((first, second), opdef.Function([a], (first, second))):
        with pytest.raises(opdef.TypeInferenceError, match=r"add: sizes 3 and 4 .* needs n = 3"):
            opdef.infer_type(graph)


def test_inference_refuses_what_holds_only_for_nothing():
    with pytest.raises(opdef.TypeInferenceError, match=r"cannot reshape 4\*n elements to \(n, 5\)"):
        opdef.infer_type(opdef.reshape(opdef.var("x", ("n", 4)), ("n", 5)))
    assert opdef.infer_type(opdef.var("x", ("n",)) + np.ones(0, "f4")).shape == (0,)


def test_build_names_an_operator_whose_compute_is_shorter_than_its_relation():
    @opdef.define(rel=lambda types, attrs, reporter: reporter.assign(types[1], types[0]))
    def shortened(x):
        return x[1:]

    x = opdef.var("x", ("n",))
    with pytest.raises(opdef.TypeInferenceError, match="shortened: its relation says"):
        opdef.build(opdef.Function([x], shortened(x)))


def test_inference_hears_the_equalities_of_relations():
    def rel(types, attrs, reporter):
        reporter.assert_eq(types[0].shape[0], types[1].shape[0], "expected {equal} lengths")
        reporter.assign(types[2], types[0])

    @opdef.define(rel=rel)
    def first(x, y):
        return topi.positive(x)

    x = opdef.var("x", ("n",))
    with pytest.raises(opdef.TypeInferenceError, match=r"expected \{equal\} lengths: got 3 and 4"):
        opdef.infer_type((first(x, np.ones(3)), first(x, np.ones(4))))


@pytest.mark.parametrize("seed", range(20))
def test_inference_accepts_exactly_the_equalities_that_have_a_solution(seed):
    rng = np.random.default_rng(seed)
    lengths = ["a", "b", "c", "d", 3, 4]
    xs = [opdef.var(f"x{k}", (n,)) for k, n in enumerate(lengths)]
    pairs = [(rng.integers(4), rng.integers(6)) for _ in range(5)]
    reach = {4}
    for _ in pairs:
        reach |= {k for pair in pairs if reach & set(pair) for k in pair}
    graph = tuple(xs[i] + xs[j] for i, j in pairs)
    if 5 in reach:
        with pytest.raises(opdef.TypeInferenceError, match="do not broadcast"):
            opdef.infer_type(graph)
    else:
        assert len(opdef.infer_type(graph).fields) == len(pairs)
