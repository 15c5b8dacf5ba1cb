"""The tiled reduction on `llvm`, against NumPy, at the edges of its tiles and blocks."""

import numpy as np
import pytest
from support import LAYOUTS, function_of, identical, run, same, sample, seeds

import opdef
import topi
from topi.cpu import Schedule

CI = [pytest.mark.slow, pytest.mark.ci]


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def tiled(fn, *arrays):
    """`fn(*arrays)`, which must have had a product's tiles."""
    jitted = opdef.jit(lambda *tensors: fn(*tensors))
    result = jitted(*arrays)
    assert "tile_rows" in jitted.explain()
    return result


@opdef.define
def tiles_dense(x, w):
    k = topi.reduce_axis(x.shape[1])
    return topi.compute((x.shape[0], w.shape[0]), lambda i, j: topi.sum(x[i, k] * w[j, k], axis=k))


@pytest.mark.parametrize(
    "sizes",
    [(7, 67, 13), (53, 131, 1031), (487, 257, 5), (3, 4100, 37), (1, 97, 523), (523, 1, 97)]
    + [(0, 70, 30), (30, 0, 70), (30, 70, 0), (30, 70, 1), (2, 2, 2)],
    ids=str,
)
def test_odd_prime_and_empty_sizes(sizes):
    rows, columns, depth = sizes
    x, w = sample((rows, depth), "float32"), sample((columns, depth), "float32", 1)
    same(tiles_dense(x, w), x @ w.T)


def test_every_spelling_is_tiled_and_gives_the_same_bits():
    a, b = normal(13, 600), normal(70, 600, seed=1)
    expected = tiled(tiles_dense, a, b)
    same(expected, (a.astype("float64") @ b.T).astype("float32"), atol=2e-4)
    for fn in (
        lambda a, b: a @ b.T,
        lambda a, b: (a[:, None] * b).sum(-1),
        lambda a, b: opdef.einsum("ik,jk->ij", a, b),
    ):
        identical(tiled(fn, a, b), expected)
    identical(opdef.build(function_of(lambda a: a @ opdef.const(b).T, a))(a), expected)


@pytest.mark.parametrize("rows", [1, pytest.param(3, marks=CI), 29])
@pytest.mark.parametrize(
    "layout", ["fortran", *(pytest.param(x, marks=CI) for x in LAYOUTS if x != "fortran")]
)
def test_bits_do_not_depend_on_strides(rows, layout):
    a, b = normal(rows, 531), normal(531, 83, seed=1)
    identical(opdef.matmul(LAYOUTS[layout](a), LAYOUTS[layout](b)), opdef.matmul(a, b))


@pytest.mark.slow
@pytest.mark.ci
def test_bits_do_not_depend_on_a_stride_of_zero():
    a, b = normal(9, 531), np.broadcast_to(normal(531, 1, seed=1), (531, 40))
    identical(opdef.matmul(a, b), opdef.matmul(a, b.copy()))


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(threads=1),
        Schedule(threads=3),
        Schedule(tile_rows=3, tile_vectors=1, block_columns=32),
    ],
    ids=str,
)
def test_bits_do_not_depend_on_threads_or_tiles(schedule):
    a, b = normal(101, 531), normal(531, 203, seed=1)
    identical(opdef.matmul.using("matmul.tiles", schedule=schedule)(a, b), opdef.matmul(a, b))


@pytest.mark.slow
@pytest.mark.ci
def test_a_schedule_for_a_loop_gets_the_plain_reduction():
    a, b = sample((20, 30), "float32"), sample((30, 40), "float32", 1)
    in_order = opdef.matmul.using("matmul.tiles", schedule=Schedule(algorithm="sequential"))
    plain = opdef.jit(lambda a, b: in_order(a, b))
    same(plain(a, b), a @ b)
    assert "tile_rows" not in plain.explain()


def test_the_bits_of_one_row_do_not_depend_on_the_matrixs_address():
    x, w = normal(1, 1031), normal(37, 1031, seed=1)
    expected = tiles_dense(x, w)
    same(expected, (x.astype("float64") @ w.T).astype("float32"), atol=2e-4)
    for offset in range(16):
        moved = np.full(w.size + 16, np.nan, "float32")[offset:][: w.size].reshape(w.shape)
        moved[...] = w
        identical(tiles_dense(x, moved), expected)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_long_sum_does_not_stall(rows):
    a, b = np.ones((rows, 20_000), "float32"), np.ones((20_000, 16), "float32")
    a[:, 0] = 2**24
    assert abs(opdef.matmul(a, b) - np.float64(2**24 + 19_999)).max() <= 512


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "dtype",
    [
        "float64",
        "float16",
        "int8",
        *(pytest.param(x, marks=CI) for x in ("bool", "int64", "uint16")),
    ],
)
def test_dtypes(dtype):
    a, b = sample((9, 530), dtype), sample((530, 37), dtype, 1)
    wide = "float64" if dtype == "float16" else dtype
    same(tiled(opdef.matmul, a, b), (a.astype(wide) @ b.astype(wide)).astype(dtype))


@pytest.mark.slow
@pytest.mark.ci
def test_narrow_operands_are_widened():
    a, b = np.full((9, 70), 127, "int8"), np.full((37, 70), -128, "int8")
    widened = tiled(lambda a, b: a.astype("int32") @ b.astype("int32").T, a, b)
    same(widened, np.full((9, 37), -127 * 128 * 70, "int32"))
    a, b = (normal(n, 300, seed=n, dtype="float16") for n in (9, 37))
    same(tiled(tiles_dense, a, b), (a.astype("float64") @ b.T).astype("float16"), 1e-3, 1e-4)


def test_other_binops_and_terms_keep_nan_in_its_row():
    a, b = sample((13, 520), "float32"), sample((37, 520), "float32", 1)
    a[3, 7], a[5, 515], b[2, 0] = np.nan, np.nan, np.inf
    for fn in (
        lambda a, b: (a[:, None] + b).min(-1),
        lambda a, b: ((a[:, None] - b) ** 2).sum(-1),
        lambda a, b: a @ b.T,
    ):
        with np.errstate(all="ignore"):
            same(tiled(fn, a, b), fn(a, b))


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=CI), "float16"])
def test_distances_to_constant_centres(dtype):
    points, centres = sample((9, 17), dtype), sample((70, 17), dtype, 1)
    distances = function_of(lambda x: ((x[:, None] - opdef.const(centres)) ** 2).sum(-1), points)
    expected = ((points[:, None].astype("float64") - centres) ** 2).sum(-1)
    same(opdef.build(distances)(points), expected.astype(dtype))


def test_maps_fuse_on_both_sides():
    a, b, c = (sample(shape, "float32", k) for k, shape in enumerate([(9, 33), (33, 70), (70,)]))
    jitted = opdef.jit(lambda a, b, c: opdef.maximum((a * 2)[::-1] @ (b + 1) + c, 0))
    same(jitted(a, b, c), np.maximum((a * 2)[::-1] @ (b + 1) + c, 0))
    assert jitted.num_kernels == 1


@pytest.mark.slow
@pytest.mark.ci
def test_terms_that_two_products_share_are_not_stored():
    def both(a, b):
        gaps = a[:, None] - b
        return abs(gaps).sum(-1), gaps.max(-1)

    a, b, jitted = sample((9, 33), "float32"), sample((70, 33), "float32", 1), opdef.jit(both)
    same(jitted(a, b), both(a, b))
    assert jitted.arena_bytes == 0 and jitted.explain().count("tile_rows") == 2


def test_gathered_operands_are_checked():
    @opdef.define
    def gathered(x, rows, w):
        k, shape = topi.reduce_axis(x.shape[1]), (rows.shape[0], w.shape[1])
        return topi.compute(shape, lambda i, j: topi.sum(x[rows[i], k] * w[k, j], axis=k))

    x, rows, w = sample((5, 33), "float32"), np.arange(19) % 5, sample((33, 21), "float32", 1)
    same(tiled(gathered, x, rows, w), x[rows] @ w)
    with pytest.raises(IndexError):
        gathered(x, rows + 1, w)
    with pytest.raises(IndexError):
        gathered(x, rows, w[:-1])


def test_the_result_may_be_an_operand():
    a, b = sample((70, 70), "float32"), sample((70, 70), "float32", 1)
    expected = a @ b
    same(opdef.matmul(a, b, out=a), expected)


@pytest.mark.parametrize("rows", [pytest.param(2, marks=CI), 23])
def test_a_zero_cotangent_wins_over_nan(rows):
    x, w = sample((rows, 300), "float32"), sample((300, 70), "float32", 1)
    g = sample((rows, 70), "float32", 2)
    g[1], g[:, 4] = 0, 0
    expected = g @ w.T, x.T @ g
    x[1], w[:, 4] = np.nan, np.inf
    gradient = opdef.grad(lambda x, w, g: ((x @ w) * g).sum(), argnums=(0, 1))
    same(tiled(gradient, x, w, g), expected)


@pytest.mark.slow
@pytest.mark.ci
def test_the_gradient_of_a_total_is_tiled():
    x, w = sample((9, 33), "float32"), sample((33, 70), "float32", 1)
    ones = np.ones((9, 70), "float32")
    gradient = opdef.jit(opdef.grad(lambda x, w: (x @ w).sum(), argnums=(0, 1)))
    same(gradient(x, w), (ones @ w.T, x.T @ ones))


@opdef.define
def tiles_rnn(x, w):
    def step(h, x):
        h = topi.tanh(x + h @ w.T)
        return h, h

    return topi.recur(step, x[0] * 0, x, axis=0, loop_ndim=2)[1]


def rnn_by_numpy(x, w):
    states = [np.zeros(x.shape[1:])]
    for element in x:
        states.append(np.tanh(element + states[-1] @ w.T))
    return np.array(states[1:], "float32").reshape(x.shape)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "shape", [(3, 53, 83), (3, 2, 5, 83), (3, 4, 5), (1, 3, 83), (1, 53, 83), (1, 1, 83)], ids=str
)
def test_a_loop_with_a_captured_matrix(quick_target, shape):
    x, w = normal(*shape), normal(shape[-1], shape[-1], seed=1) / 10
    same(run(tiles_rnn, x, w), rnn_by_numpy(x, w), atol=1e-5)


@pytest.mark.slow
@pytest.mark.ci
def test_a_series_has_the_same_bits_in_any_block():
    x, w = normal(3, 53, 83), normal(83, 83, seed=1) / 10
    jitted = opdef.jit(lambda x, w: tiles_rnn(x, w))
    together = jitted(x, w)
    assert "llvm.prefetch" in jitted.source()  # Only a product's tiles prefetch in a step.
    identical(tiles_rnn(x[:, 50:52].copy(), w), together[:, 50:52])


@pytest.mark.slow
@pytest.mark.ci
def test_threads_share_the_products_of_a_single_series():
    def loop(x, w):
        def step(h, x):
            h = topi.tanh(x + h @ w.T + x @ x.T @ h / 1000)
            return h, h

        return topi.recur(step, x[0] * 0, x, axis=0, loop_ndim=1)[1]

    x, w, states = normal(3, 61, 523), normal(523, 523, seed=1) / 20, [np.zeros((61, 523))]
    for x_t in x:
        states.append(np.tanh(x_t + states[-1] @ w.T + x_t @ x_t.T @ states[-1] / 1000))
    before, results = opdef.get_num_threads(), []
    try:
        for count in (1, 3):
            opdef.set_num_threads(count)
            jitted = opdef.jit(loop)
            results.append(jitted(x, w))
            assert ("opdef_share" in jitted.source()) == (count > 1)
    finally:
        opdef.set_num_threads(before)
    same(results[0], np.array(states[1:], "float32"), atol=1e-4)
    identical(*results)


@pytest.mark.parametrize("side", [3, 70])
def test_products_of_a_steps_own_tensors(side):
    def step(state, m):
        product, total = state
        return (product @ m.T, total + m @ m), None

    @opdef.jit
    def loop(matrices):
        return topi.recur(step, (matrices[0], matrices[0]), matrices, axis=0, loop_ndim=2)[0]

    m = normal(3, 2, side, side) / 8
    expected = (
        m[0] @ m[0].swapaxes(1, 2) @ m[1].swapaxes(1, 2) @ m[2].swapaxes(1, 2),
        m[0] + (m @ m).sum(0),
    )
    same(loop(m), expected, atol=1e-5)


@pytest.mark.parametrize("seed", seeds(1, 150))
def test_random_products(seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("bcijmnkl", rng.choice([1, 2, 3, 5, 17, 33], 8)))
    shared = [*rng.choice(list("bc"), rng.integers(3), False), *"kl"[: rng.integers(1, 3)]]
    own = [list(x[: rng.integers(1, 3)]) for x in ("ij", "mn")]
    lengths[rng.choice(list("imk"))] = rng.choice([7, 65, 530])
    labels = ["".join(rng.permutation([*shared, *x])) for x in own]
    kept = [x for x in (*shared, *own[0], *own[1]) if x not in "kl"]
    while np.prod([lengths[x] for x in {*"".join(labels)}]) > 2e7:
        lengths[max(lengths, key=lengths.get)] //= 3
    subscripts = f"{','.join(labels)}->{''.join(rng.permutation(kept))}"
    dtype = rng.choice(["float32", "float32", "float64", "int32"])
    a, b = (
        LAYOUTS[rng.choice(list(LAYOUTS))](sample([lengths[x] for x in some], dtype, k))
        for k, some in enumerate(labels)
    )
    expected = np.einsum(subscripts, a, b)
    same(opdef.einsum(subscripts, a, b), expected)
    with_constant = function_of(lambda a: opdef.einsum(subscripts, a, opdef.const(b)), a)
    same(opdef.build(with_constant)(a), expected)
