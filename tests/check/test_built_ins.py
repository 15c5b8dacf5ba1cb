"""Every built-in passes `check`, so a new one is covered with no new test."""

import pytest
from support import unavailable

import opdef

BUILT_IN = [x for x in opdef.list_ops() if opdef.get_op(x).__module__.startswith("opdef.")]
# The emulator is slow to build kernels, so without --slow it gets one operator for each kind.
EMULATED = ("where", "cumprod", "sum", "nonzero", "matmul")
EMULATOR = "cuda -device=emulator"


def assert_checked(name, *examples, targets):
    report = opdef.check(opdef.get_op(name), *examples, targets=targets)
    ran = {row.subject for row in report.rows if row.ran and row.check == "values"}
    assert {f"{name}.generic on {target}" for target in targets} <= ran


@pytest.mark.parametrize("name", BUILT_IN)
def test_on_the_cpu(name):
    emulated = name in EMULATED and not unavailable(EMULATOR)
    assert_checked(name, targets=["generic", "llvm", *[EMULATOR] * emulated])


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_on_every_target(name):
    assert_checked(name, targets=opdef.testing.available_targets())


@pytest.mark.gpu
@pytest.mark.parametrize("name", EMULATED)
def test_on_a_gpu(name):
    assert_checked(name, targets=["cuda"])


@pytest.mark.gpu
def test_the_library_scan():
    assert "cumsum.cub on" in str(opdef.check(opdef.cumsum, targets="cuda -libs=cub"))
