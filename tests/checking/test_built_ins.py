"""Every built-in agrees with its reference under `check`, so a new one needs no new test."""

import numpy as np
import pytest
from support import sample, unavailable

import opdef
from opdef.checking import trials

BUILT_IN = [x for x in opdef.list_ops() if opdef.get_op(x).__module__.startswith("opdef.")]
# The emulator is slow to build kernels, so without --slow it gets one operator for each kind.
EMULATED = ("where", "cumprod", "sum", "nonzero", "matmul")
EMULATOR = "cuda -device=emulator"

_SPECIALS = np.array([[0, np.nan, -2, 2], [-np.inf, 1, np.inf, -0.0]], "float32")
_LARGE = np.array([[1000, -np.inf, 940], [1060, 990, 1001]])
# Inputs that show more than the float32 matrices that `check` finds by itself.
EXAMPLES = {
    **dict.fromkeys(["max", "min", "argmax", "argmin", "sort", "argsort", "nonzero"], (_SPECIALS,)),
    **dict.fromkeys(["softmax", "log_softmax", "logsumexp"], (_LARGE,)),
    **dict.fromkeys(["mean", "transpose", "moveaxis", "flip"], (sample((2, 3, 4), "int32"),)),
    "scatter": (
        sample((4, 3), "float32"),
        np.array([[0], [-1], [3]]),
        sample((3, 3), "float32", 1),
    ),
    "bincount": (np.array([3, 0, 3, 1]), sample(4, "float32")),
    "topk": (_SPECIALS,),
    "cholesky": (np.float32([[4, 1], [1, 3]]),),
}


def assert_checked(name, targets):
    op = opdef.get_op(name)
    assert op.reference is not None, "a built-in needs reference= in its definition"
    report = opdef.check(op, *EXAMPLES.get(name, ()), targets=targets)
    ran = {row.subject for row in report.rows if row.ran and row.check == "values"}
    assert {f"{name}.generic on {target}" for target in targets} <= ran


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("name", BUILT_IN)
def test_on_the_cpu(name, monkeypatch):
    monkeypatch.setattr(trials, "_LENGTHS", [0, 1, 2, 16, 17, 100, 1025])  # --slow has them all.
    emulated = name in EMULATED and not unavailable(EMULATOR)
    assert_checked(name, targets=["generic", "llvm", *[EMULATOR] * emulated])


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_on_every_target(name):
    assert_checked(name, targets=opdef.testing.available_targets())


@pytest.mark.parametrize(("name", "empty"), [("max", False), ("min", True)])
def test_an_empty_group_of_bools_in_the_reference(name, empty):
    op, x, keys = opdef.get_op(name), np.array([True, False]), np.array([0, 1])
    named = {"axis": 0, "num_groups": 3}
    assert op(x, by=keys, **named).tolist() == [True, False, empty]
    report = opdef.check(op, x, by=keys, attrs=named, targets=["generic"])
    assert any(row.ran and row.check == "values" for row in report.rows)


@pytest.mark.gpu
@pytest.mark.parametrize("name", EMULATED)
def test_on_a_gpu(name):
    assert_checked(name, targets=["cuda"])


@pytest.mark.gpu
def test_the_library_scan():
    assert "cumsum.cub on" in str(opdef.check(opdef.cumsum, targets="cuda -libs=cub"))
