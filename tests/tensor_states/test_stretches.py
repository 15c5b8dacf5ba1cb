"""Long scans and reductions of tensors, regrouped along time, against plain loops."""

import numpy as np
import pytest
from support import run, same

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
    own = (
        {"schedule": TILED}
        if (opdef.Target.current() or opdef.Target("llvm")).kind == "llvm"
        else {}
    )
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
