"""What a compute may write: `compute`, `extern`, run-time scalars, and the errors for the rest."""

import math
import subprocess
import sys

import numpy as np
import pytest
from support import LAYOUTS, run, same, sample, to_device

import opdef
import topi


def test_a_compute_reads_sizes_indices_and_scalars(target):
    @opdef.define
    def ramped(x, slope):
        n = x.shape[1]
        return topi.compute(x.shape, lambda i, j: x[i, n - 1 - j] + slope * (i * n + j))

    x = sample((3, 37), "float64")
    same(run(ramped, x, 0.5), x[:, ::-1] + 0.5 * np.arange(x.size).reshape(x.shape))


def test_a_new_size_or_value_traces_and_compiles_nothing(target):
    traces = []

    @opdef.define
    def scaled_total(x, k):
        traces.append(x.shape)
        return topi.cumsum(x * k)

    run(scaled_total, np.ones(100, "float32"), 2.0)
    before = opdef.compile_count(), len(traces)
    for length, k in [(101, 3.0), (110, -0.5), (120, 0.0)]:
        x = sample(length, "float32")
        same(run(scaled_total, x, k), np.cumsum(x * k))
    assert (opdef.compile_count(), len(traces)) == before
    assert not isinstance(traces[0][0], int)


def test_a_new_kernel_is_counted():
    before = opdef.compile_count()
    opdef.jit(lambda x: x * 1234.5 + 6789)(np.ones(3))
    assert opdef.compile_count() == before + 1


@pytest.mark.parametrize(
    ("compute", "advice"),
    [
        (lambda x: x if x[0] > 0 else -x, "topi.where"),
        (lambda x: (x > 0) and (x < 1), "&, . and ~"),
        (lambda x: topi.scanop(x, max, 0), "topi.maximum"),
        (lambda x: x if x[x > 0].size > 2 else -x, "topi.where"),
        (lambda x: x if x[x > 0].size == 3 else -x, "topi.where"),
        (lambda x: x if x[x > 0].size else -x, "the size .* is not known until run time"),
        (lambda x: sum(x[k] for k in range(x[x > 0].size)), "the size .* is not known"),
        (lambda x: math.exp(x[0]), "topi.exp"),
        (lambda x: np.median(x), "topi.extern"),
        (lambda x: np.cbrt(x), "numpy.cbrt cannot be traced"),
        (lambda x: np.add(x, x, dtype=int), "only a plain call of numpy.add"),
        (lambda x: x.__setitem__(0, 1), "immutable"),
        (lambda x: None, "returns a tensor or a tuple of them, got None"),
        (lambda x: topi.compute(x.shape, lambda i: x + i), "cannot be used as a tensor"),
        (lambda x: topi.scanop(x, lambda a, b: a[0], 0), "expected a tuple or a tensor to index"),
        (
            lambda x: topi.scanop((x, x), lambda a, b: a[0], 0),
            "expected a tuple of 2, got a single",
        ),
        (lambda x: topi.scanop(x, topi.add, None), "identity: expected a scalar, got None"),
        (lambda x: topi.cumsum(x, reset=x), "reset: expected a bool tensor, got float64"),
        (lambda x: topi.cumsum(x, initial=x), "initial: shape"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(compute, advice):
    with pytest.raises(opdef.OpdefError, match=f"untraceable: .*{advice}"):
        opdef.define(name="untraceable")(compute)(np.ones(3))


@pytest.mark.parametrize("layout", ["contiguous", "fortran", "reversed"])
def test_extern_gets_contiguous_unaliased_arrays(target, layout):
    def library(x, reversed_, total):
        assert all(a.flags.c_contiguous for a in (x, reversed_, total))
        own = type(to_device(np.ones(1))) if target.kind == "cuda" else np.ndarray
        assert isinstance(x, own) and not np.may_share_memory(x, reversed_)
        for k in range(len(x)):
            reversed_[k] = x[-1 - k]
        total[...] = x.sum()

    @opdef.jit
    def fn(x):
        types = [opdef.TensorType(x.shape, x.dtype), opdef.TensorType((), x.dtype)]
        flipped, total = topi.extern(library, [x], types)
        return flipped, total + 1

    x = sample((4, 3), "float64")
    given = to_device(LAYOUTS[layout](x))
    same(fn(given, out=(given, None)), (x[::-1], x.sum() + 1))


def test_extern_cannot_write_an_input_and_its_errors_pass_through():
    def careless(x, out):
        x[...] = 0

    x = np.ones(3)
    with pytest.raises(ValueError, match="read-only"):
        opdef.jit(lambda x: topi.extern(careless, [x], x.type))(x)
    same(x, np.ones(3))
    assert x.flags.writeable


def test_extern_may_call_the_function_that_it_is_part_of():
    def recurse(x, out):
        out[...] = x if x[0] > 20 else fn(x.copy()) + x

    fn = opdef.jit(lambda x: topi.extern(recurse, [x * 2], x.type) + 1)
    same(fn(np.array([3])), np.array([24 + 1 + 12 + 1 + 6 + 1]))


def test_tensors_that_outlive_their_modules_go_quietly():
    code = (
        "import os, sys, topi.ir as ir; sys.kept = ir.types, ir.sizes;"
        "os.kept = ir.tensor.Input.of(0, ir.TensorType('n', 'float32')).output() + 1"
    )
    assert not subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr
