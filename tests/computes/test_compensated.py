"""Float32 sums with no float64: on Metal's kernels, and on a CUDA card whose float64 is slow."""

import numpy as np
import pytest
from support import TARGETS, identical, run, same, unavailable

import opdef
import topi
from opdef.checking import conformance
from opdef.runtime.executable import forget_eager_plans
from strategies.target import backend_for

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, 20_000).astype("f4")
X[0] = 2**25  # Past which a float32 sum of the others stalls.


@pytest.fixture(params=["emulator", "metal-like", pytest.param("gpu", marks=pytest.mark.gpu)])
def paired(request, monkeypatch):
    target = opdef.Target(TARGETS[request.param])
    if reason := unavailable(target):
        pytest.skip(reason)
    if target.kind == "cuda":
        monkeypatch.setattr(backend_for(target), "slow_float64", lambda: True)
    forget_eager_plans()
    with target:
        yield target
    forget_eager_plans()


@pytest.mark.parametrize("case", ["long_float32_sums", "sums_out_of_range_and_back"])
def test_long_sums_and_sums_that_leave_the_range(case, paired):
    conformance.CASES[case](paired)


@pytest.mark.parametrize("scale", [1, 1e-37, 1e30])
def test_a_result_is_rounded_once_at_any_scale(scale, paired):
    x = X * np.float32(scale)
    cumsum = opdef.jit(lambda x: topi.cumsum(x))
    got, want = run(cumsum, x), x.cumsum(dtype="f8").astype("f4")
    same(got, want, 2**-23)
    assert (got != want).mean() < 1e-3
    generated = str(cumsum.source()).partition("// Generated")[2]
    assert "f64" not in generated


def test_resets_a_wide_initial_and_other_components(paired):
    reset = np.arange(len(X)) == 9000

    def scan(x, reset):
        def binop(a, b):
            return a[0] + b[0], topi.maximum(a[1], b[1]), a[2] * b[2]

        data = x, x.astype("int64"), x * 0 + 1
        sums = topi.scanop(data, binop, (0, 0, 1), 0, reset=reset)
        return *sums, topi.cumsum(x[:9], initial=np.float64(0.1) - 2**25)

    scan = opdef.jit(scan)
    same(run(scan, X, reset), scan(X, reset, target="llvm"), 2**-23)


def test_zeros_keep_their_sign_and_halves_are_summed_wide(paired):
    zeros = np.full(100, -0.0, "f4")
    identical(run(opdef.cumsum, zeros), zeros)
    ones = np.ones(5000, "f2")
    identical(run(opdef.cumsum, ones), ones.cumsum(dtype="f8").astype("f2"))


def test_a_sum_that_asks_for_float64_gets_it(paired):
    x = np.array([2.0**60, 2.0**35, 2.0**8, -(2.0**60), -(2.0**35)], "f4")
    assert run(opdef.jit(lambda x: topi.cumsum(x, dtype="f8").astype("f4")), x)[-1] == 2**8


def test_a_cuda_schedule_asks_for_it():
    op = opdef.define(name="paired_sum")(lambda x: topi.sum(x))

    @op.register_strategy("cuda")
    def strategy(*_):
        options = opdef.OpStrategy()
        schedule = topi.cuda.Schedule(compensated=True)
        options.add_implementation(lambda x: topi.sum(x), "paired_sum.cuda", schedule=schedule)
        return options

    def built(dtype):
        x = opdef.var("x", (9000,), dtype)
        return opdef.build(opdef.Function([x], op(x)), "cuda")

    assert "f64" not in str(built("float32").source()).partition("// Generated")[2]
    with pytest.raises(opdef.DispatchError, match="only a plain sum of floats"):
        built("float64").source()
