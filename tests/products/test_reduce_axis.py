"""Reductions over `topi.reduce_axis`, against NumPy."""

import numpy as np
import pytest
from support import function_of, run, same, sample

import opdef
import topi


def dense(x, w):
    k = topi.reduce_axis(x.shape[1])
    return topi.compute((x.shape[0], w.shape[0]), lambda i, j: topi.sum(x[i, k] * w[j, k], axis=k))


def test_dense(target):
    product = opdef.jit(dense)
    for m, n, k in [(5, 7, 11), (1, 1, 1), (0, 3, 2), (2, 3, 0), (17, 37, 53)]:
        x, w = sample((m, k), "float32"), sample((n, k), "float32", 1)
        same(run(product, x, w), x @ w.T)
    x[3, 5] = np.nan
    same(run(product, x, w), x @ w.T)


def test_an_assumption_about_sizes_lasts_only_while_it_holds(quick_target):
    product, x = opdef.jit(dense), sample((4, 6), "float32")
    for width in (6, 9, 6, 7):
        w = sample((3, width), "float32", 1)
        same(run(product, x, w), x @ w[:, :6].T)
    with pytest.raises(opdef.BoundsError, match=r"read of `w`, a Tensor\[\(3, 5\)"):
        run(product, x, w[:, :5].copy())


@pytest.mark.parametrize(
    "position", [lambda i: i + 2, lambda i: 9 - 2 * i, lambda i: i // 2 + 5, lambda i: 3 * (i % 4)]
)
def test_a_read_raises_for_just_the_sizes_that_take_it_out_of_range(position):
    read = opdef.jit(lambda x, like: topi.compute(like.shape, lambda i: x[position(i)]))
    for length, count in np.random.default_rng(0).integers(0, 13, (40, 2)):
        x, at = np.arange(length), position(np.arange(count))
        if ((at >= 0) & (at < length)).all():
            same(read(x, at, target="generic"), x[at])
        else:
            with pytest.raises(opdef.BoundsError):
                read(x, at, target="generic")


def test_reads_that_stay_in_range_have_no_check():
    product = opdef.jit(dense)
    product(np.ones((2, 3)), np.ones((4, 3)))
    specialization, _ = product._latest()
    assert [step.kernel.fault for step in specialization.program.steps] == [None]


REDUCTIONS = {
    **{
        name: getattr(np, name)
        for name in ["sum", "prod", "max", "min", "mean", "std", "any", "all"]
    },
    "variance": np.var,
    "logsumexp": lambda x, axis: np.log(np.exp(x).sum(axis)),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_every_reduction_over_two_axes(name):
    def pooled(x):
        u, v = topi.reduce_axis(2), topi.reduce_axis((1, x.shape[1]))
        reduction = getattr(topi, name)
        return topi.compute(x.shape[0] - 1, lambda i: reduction(x[i + u, v], axis=[u, v]))

    x = sample((6, 4), "float64")
    windows = np.stack([x[:-1, 1:], x[1:, 1:]], 1)
    same(opdef.jit(pooled)(x, target="generic"), REDUCTIONS[name](windows, (1, 2)), 1e-12)


def test_a_position_is_a_value_of_the_axis(quick_target):
    def positions(x):
        k, u = topi.reduce_axis((2, x.shape[1])), topi.reduce_axis(x.shape[0])
        rows = topi.compute(x.shape[0], lambda i: topi.argmax(x[i, k], axis=k))
        return rows, topi.compute((), lambda: topi.argmin(x[u, k], axis=(k, u)))

    x = np.random.default_rng(0).random((5, 9), "float32")
    same(run(opdef.jit(positions), x), (2 + x[:, 2:].argmax(1), x[:, 2:].T.argmin()))


def test_a_users_binop_on_a_tuple_meets_elements_in_order(quick_target):
    def composed(a, b):
        k = topi.reduce_axis(a.shape[1])

        def then(f, g):
            return f[0] * g[0], f[1] * g[0] + g[1]

        return topi.compute(a.shape[0], lambda i: topi.reduce((a[i, k], b[i, k]), then, (1, 0), k))

    a, b = sample((3, 6), "int32"), sample((3, 6), "int32", 1)
    h = np.zeros(3, "int32")
    for t in range(6):
        h = h * a[:, t] + b[:, t]
    same(run(opdef.jit(composed), a, b), (a.prod(1, "int32"), h))


def test_reductions_nest_and_share_an_axis(quick_target):
    def farthest(x, c):
        j, k = topi.reduce_axis(c.shape[0]), topi.reduce_axis(x.shape[1])

        def element(i):
            distance = topi.sum((x[i, k] - c[j, k]) ** 2, axis=k)
            return topi.max(distance, axis=j) - topi.sum(x[i, k], axis=k)

        return topi.compute(x.shape[0], element)

    x, c = sample((7, 5), "float32"), sample((3, 5), "float32", 1)
    same(run(opdef.jit(farthest), x, c), ((x[:, None] - c) ** 2).sum(-1).max(1) - x.sum(1))


def test_in_a_step(quick_target):
    def powers(w, h, steps):
        return topi.recur(lambda h, _: (dense(h, w), None), h, steps, axis=0, loop_ndim=1)[0]

    w, h = sample((4, 4), "float32"), sample((3, 4), "float32", 1)
    same(run(opdef.jit(powers), w, h, np.zeros(2, "float32")), h @ w.T @ w.T)


def test_in_graphs_and_under_the_transforms(quick_target):
    op = opdef.define(dense)
    x, w, g = (sample(shape, "float32", k) for k, shape in enumerate([(5, 7), (3, 7), (5, 3)]))
    same(run(opdef.build(opdef.parse(str(function_of(op, x, w)))), x, w), x @ w.T)
    same(run(opdef.grad(lambda x, w, g: (op(x, w) * g).sum(), (0, 1)), x, w, g), (g @ w, g.T @ x))
    same(run(opdef.jit(lambda x, w: opdef.jvp(op, (x, w), (x, w))[1]), x, w), 2 * x @ w.T)
    same(run(opdef.vmap(op, (0, None)), np.stack([x, -x]), w), np.stack([x, -x]) @ w.T)


@pytest.mark.slow
@pytest.mark.ci
def test_on_dask_arrays():
    da = pytest.importorskip("dask.array")
    x, w = sample((9, 8), "float32"), sample((5, 8), "float32", 1)
    same(opdef.jit(dense)(da.from_array(x, (4, 3)), da.from_array(w, (2, 3))).compute(), x @ w.T)
    same(opdef.einsum("ik,jk", da.from_array(x, (4, 8)), w).compute(), x @ w.T)
    images, filters = sample((5, 2, 9), "float32"), sample((3, 2, 4), "float32", 1)
    convolved = opdef.conv(da.from_array(images, (2, 2, 9)), filters, padding=1)
    same(convolved.compute(), opdef.conv(images, filters, padding=1, target="generic"))


def _row_sums(x, bounds, **options):
    def element(i):
        k = topi.reduce_axis(bounds(x, i))
        return topi.sum(x[i, k], **{"axis": k} | options)

    return topi.compute(x.shape[0], element)


def test_a_reduction_in_a_scalar_step():
    def powers(x):
        k = topi.reduce_axis(2)
        return topi.recur(lambda h, v: (topi.sum(x[0, k] * h, axis=k), h), 1, x)[1]

    same(opdef.jit(powers)(np.ones((2, 3), "int64")), np.array([[1, 2, 4]] * 2))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: _row_sums(x, lambda x, i: 2.0), "expected an int or a size"),
        (lambda x: _row_sums(x, lambda x, i: (0, 1, 2)), r"expected a size or \(start, stop\)"),
        (lambda x: _row_sums(x, lambda x, i: 2, keepdims=True), "keepdims: it needs tensors"),
        (lambda x: _row_sums(x, lambda x, i: 2, axis=topi.reduce_axis(2)), "still depends on"),
        (lambda x: _row_sums(x, lambda x, i: 2, axis=topi.reduce_axis(2) + 1), "only distinct"),
        (lambda x: topi.sum(x, axis=topi.reduce_axis(2)), "expected a number or a traced scalar"),
    ],
)
def test_refusals(fn, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.jit(fn)(np.ones((2, 3), "int64"))
