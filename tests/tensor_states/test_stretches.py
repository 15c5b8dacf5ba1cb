"""Long scans and reductions of tensors, regrouped along time, against plain loops."""

import numpy as np
import pytest
from support import run, same, seeds

import opdef
import topi
from topi.autodiff.chunks import folds

TILED = topi.cpu.Schedule(algorithm="tiled")


@pytest.fixture(autouse=True)
def _short_stretches(monkeypatch):
    monkeypatch.setattr(folds, "_STRETCH", 7)
    monkeypatch.setattr(folds, "_SHORTEST", 14)


def product(early, late):
    return late @ early


def scanned(x, binop=product, **options):
    """The scan of `x` along its axis 1, and what `explain` says of it."""
    on_cpu = (opdef.Target.current() or opdef.Target("llvm")).kind == "llvm"
    own = {"schedule": TILED} if on_cpu and len(x) > 1 else {}
    core = topi.cpu.scanop if own else topi.scanop
    eye = np.eye(x.shape[-1], dtype=x.dtype)
    scan = opdef.jit(lambda x: core(x, binop, eye, axis=1, loop_ndim=2, **options, **own))
    return run(scan, x), scan.explain()


def plain(x, binop=product, reverse=False, exclusive=False):
    state, found = np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x[:, 0].shape), x.copy()
    for n, t in enumerate(range(x.shape[1])[:: -1 if reverse else 1]):
        new = binop(state, x[:, t]) if n else x[:, t]
        state, found[:, t] = new, state if exclusive else new
    return found


def rotations(length, size=3):
    return np.linalg.qr(np.random.default_rng(0).standard_normal((2, length, size, size)))[0]


@pytest.mark.sweep(6)
@pytest.mark.parametrize("length", [14, 15, 130])
@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"exclusive": True}], ids=str)
def test_a_scan_of_matrices(length, options, target):
    x = rotations(length).astype("float32")
    found, text = scanned(x, **options)
    assert ("regrouped in stretches" in text) == (target.kind != "generic")
    same(found, plain(x, **options), atol=1e-5)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "gates",
    [
        [0, *[1e10] * 30],
        [1e-30, *[1] * 6, 1e30, 1e30, 1e-30, *[1] * 20],
        [1e18, *[1] * 6, 1e-25, 1e-25, 1e25, 1e25, *[1] * 20],
        [1e18, *[1] * 6, 1e-22, 1e-22, 1e22, 1e22, *[1] * 20],
        [*[1] * 16, np.nan, *[1] * 14],
    ],
)
def test_totals_that_leave_the_range_are_redone_in_order(gates):
    x = np.tile(np.eye(2, dtype="float32"), (1, len(gates), 1, 1))
    x[0, :, 1, 1] = gates
    same(scanned(x)[0], plain(x), rtol=1e-6)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("associative", [True, False])
def test_a_reduction_is_regrouped_only_if_its_binop_allows(associative):
    def binop(early, late):
        return late @ early if associative else 0.5 * late @ early + late

    x = rotations(40, 5)
    total = opdef.jit(lambda x: topi.reduce(x, binop, np.eye(5), axis=1, loop_ndim=2))
    same(total(x), plain(x, binop)[:, -1], atol=1e-12)
    assert ("regrouped in stretches" if associative else "it runs in order, as") in total.explain()


@pytest.mark.sweep(2)
@pytest.mark.parametrize("length", [133, 139])
@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"exclusive": True}], ids=str)
def test_one_series_of_tiny_matrices_is_regrouped_by_default(length, options):
    x = rotations(length)[:1].astype("float32")
    found, text = scanned(x, **options)
    assert "regrouped in stretches" in text
    same(found, plain(x, **options), atol=1e-5)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("length", [1, 6])
def test_a_scan_that_is_shorter_than_a_stretch(length):
    x = rotations(length)
    same(scanned(x)[0], plain(x), atol=1e-12)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_reduction_of_tiny_matrices(reverse):
    x = rotations(139)[:1]
    options = {"axis": 1, "loop_ndim": 2, "reverse": reverse}
    total = opdef.jit(lambda x: topi.scanop(x, product, np.eye(3), **options)[:, reverse - 1])
    same(total(x), plain(x, reverse=reverse)[:, reverse - 1], atol=1e-12)
    whole = opdef.jit(lambda x: topi.reduce(x, product, np.eye(3), axis=1, loop_ndim=2))
    same(whole(x), plain(x)[:, -1], atol=1e-12)
    assert "regrouped in stretches" in whole.explain()


@pytest.mark.sweep(1)
@pytest.mark.parametrize("tiny_matrices", [False, True])
def test_threads_change_no_bit(tiny_matrices):
    x = rotations(5000)[0].astype("float32")
    if tiny_matrices:
        given, options = (product, np.eye(3, dtype="float32")), {"loop_ndim": 1}
    else:
        x, given, options = x[:, 0], (topi.logaddexp, -np.inf), {}

    def scan(schedule):
        fn = opdef.jit(lambda x: topi.cpu.scanop(x, *given, axis=0, schedule=schedule, **options))
        return fn(x).tobytes()

    assert scan(None) == scan(topi.cpu.Schedule(threads=1)) == scan(topi.cpu.Schedule(threads=2))


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "shape", [(1, 3000, 3), (2, 3000, 2), (1, 3000, 16), (1, 3000, 24), (1, 3000, 33)]
)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_costly_scan_down_a_few_columns(shape, reverse):
    x = np.random.default_rng(0).standard_normal(shape, "float32")
    x[0, :40, 0], x[0, 2500, 0], x[0, 700, 1] = -np.inf, np.inf, np.nan
    scan = opdef.jit(lambda x: topi.scanop(x, topi.logaddexp, -np.inf, axis=1, reverse=reverse))
    order = slice(None, None, -1 if reverse else 1)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x[:, order].astype("float64"), 1)[:, order]
    same(scan(x), expected.astype("float32"), atol=1e-4)
    assert ("in stretches" in scan.explain()) == (shape[-1] <= 32)


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_any_fold_down_columns_may_be_tiled(seed):
    rng = np.random.default_rng(seed)
    ufunc, dtype = [
        *((np.add, x) for x in ("float16", "float32", "float64", "int32", "complex64")),
        *((np.maximum, x) for x in ("float32", "int8")),
        (np.logaddexp, "float32"),
        (np.bitwise_xor, "bool"),
    ][seed % 9]
    shape = rng.integers(1, 3), rng.integers(1, 40), *rng.integers(2, 20, rng.integers(1, 3))
    x, first = (rng.integers(-2, 3, n).astype(dtype) for n in (shape, (shape[0], 1, *shape[2:])))
    reverse, exclusive, seeded = (bool(x) for x in rng.integers(2, size=3))
    turned = x[:, ::-1] if reverse else x
    found = ufunc.accumulate(np.concatenate([first, turned], 1), 1, dtype)
    if not (seeded or exclusive):
        found[:, 1:] = ufunc.accumulate(turned, 1, dtype)

    @opdef.define
    def fold(x, first):
        binop, options = getattr(topi, ufunc.__name__), {"reverse": reverse, "exclusive": exclusive}
        options |= {"initial": first[:, 0]} if seeded or exclusive else {}
        return topi.scanop(x, binop, 0, axis=1, **options), topi.reduce(x, binop, 0, axis=1)

    @fold.register_strategy("cpu")
    def _(attrs, inputs, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(fold.compute, name="tiled", schedule=TILED)
        return strategy

    folded = opdef.jit(lambda *xs: fold(*xs))
    scan = (found[:, :-1] if exclusive else found[:, 1:])[:, :: -1 if reverse else 1]
    same(folded(x, first), (scan, ufunc.reduce(x, 1, dtype)), 1e-5, 1e-5)
    assert "in stretches" in folded.explain()


def test_a_sum_down_columns_overflows_only_where_the_plain_loop_does():
    x = np.zeros((30, 2))
    x[6:9, 0], x[13:16, 1] = (-1e308, 1e308, 1e308), (1e308, 1e308, -1e308)
    scan = opdef.jit(lambda x: topi.cpu.scanop(x, topi.add, 0, axis=0, schedule=TILED))
    same(scan(x)[:, 0], np.cumsum(x[:, 0]))
    assert "in stretches" in scan.explain() and np.isinf(scan(x)[14, 1])


def test_columns_in_stretches_stay_in_range():
    def binop(early, late):
        return early[0] + late[0], early[1] * topi.exp(late[0]) + late[1]

    logs, terms = np.zeros((2, 100, 2), "float32")
    logs[:, 0], logs[1:5, 1], terms[0, 1] = 30, [60, 60, -60, -60], 1e-30
    scan = opdef.jit(lambda *xs: topi.scanop(xs, binop, (0, 0), axis=0, associative=True)[1])
    expected = terms.copy()
    for t in range(1, 100):
        expected[t] += expected[t - 1] * np.exp(logs[t])
    same(scan(logs, terms), expected, rtol=1e-4)
    assert "in stretches" in scan.explain()


def test_the_first_piece_of_a_concatenation_is_written_in_place():
    def joined(x, rest):
        return topi.concatenate([topi.scanop(x, product, np.eye(3), axis=0, loop_ndim=1), rest])

    x, fn = rotations(9), opdef.jit(joined)
    same(fn(*x), np.concatenate([plain(x)[0], x[1]]), atol=1e-12)
    assert fn.arena_bytes == 0
    chosen = opdef.jit(lambda x, y: joined(x, y[y[:, 0, 0] > 0]))
    same(chosen(*x), np.concatenate([plain(x)[0], x[1][x[1, :, 0, 0] > 0]]), atol=1e-12)
