"""What shares a kernel, what is never computed, and how large the generated code can grow."""

import numpy as np
import pytest
from support import executors, function_of, identical, run, same, sample

import opdef
import topi
from opdef import cumsum, sign


@opdef.define
def softsign(x):
    return x / (1 + topi.abs(x))


@opdef.define(opaque=True)
def fenced_softsign(x):
    return softsign(x)


@opdef.define
def both_ways(x):
    return topi.cumsum(x, 1), topi.cumsum(x, 1, reverse=True)


def diamond(x, y):
    top = opdef.exp(x * y)
    return (top + x) * (top - y)


# Name -> (the kernels, a function of two matrices).
GRAPHS = {
    "a chain of maps": (1, lambda x, y: opdef.tanh(abs(x) + 1) * y),
    "a diamond": (1, diamond),
    "loads and stores of a scan": (1, lambda x, y: cumsum(sign(x) * y, 1) + 1),
    "a user's operator": (1, lambda x, y: softsign(cumsum(softsign(x) * y, 0))),
    "an opaque operator": (3, lambda x, y: cumsum(fenced_softsign(x * y), 0)),
    "loads of a compaction": (1, lambda x, y: opdef.nonzero(x * y > 1)),
    "a change of dtype": (1, lambda x, y: cumsum((x * y).astype("int8"), 1).astype("float64")),
    "a scan and its user as results": (1, lambda x, y: (s := cumsum(x, 1), s * y)),
    "a scan of a scan": (2, lambda x, y: cumsum(cumsum(x, 1) * y, 0)),
    "a scan read backward": (2, lambda x, y: cumsum(x, 1)[:, ::-1] + y),
    "a common subexpression": (1, lambda x, y: cumsum(x * y, 1) * cumsum(x * y, 1)),
    "an unread component": (1, lambda x, y: both_ways(x)[1] + y),
    "an unread sort": (1, lambda x, y: opdef.Function([x, y], (opdef.sort(x), -y)).body[1]),
    "constants": (1, lambda x, y: x + opdef.sort(cumsum(opdef.const(sample(37, "float32"))))),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_kernel_counts_and_that_fusion_changes_no_bit(quick_target, name):
    kernels, fn = GRAPHS[name]
    x, y = np.random.default_rng(0).standard_normal((2, 5, 37), "float32")
    fused, unfused = executors(function_of(fn, x, y))
    identical(run(fused, x, y), run(unfused, x, y))
    assert fused.num_kernels == kernels


def test_a_fused_scan_needs_no_intermediate(target):
    x, y = sample((5, 37), "float32"), sample((5, 37), "float32", 1)
    module = opdef.build(function_of(GRAPHS["loads and stores of a scan"][1], x, y))
    same(run(module, x, y), np.cumsum(np.sign(x) * y, 1) + 1)
    assert module.num_kernels == 1 and module.arena_bytes < x.nbytes


def test_zeros_of_either_sign_are_no_common_subexpression(quick_target):
    x = np.ones(3, "float32")
    module = opdef.build(function_of(lambda x: (x * 0.0, x * -0.0, x * 0, x * False), x))
    identical(run(module, x), (x * 0.0, x * -0.0, x * 0, x * False))


# Inlined naively, each step would double the code, or add to one endless kernel.
STEPS = {
    "a value used twice": lambda x: x * x + x + 1,
    "two neighbours": lambda x: x[1:] + x[:-1],
    "a mirror": lambda x: x[::-1] * 3 + x,
    "a gather of itself": lambda x: x[x % 5] + 1,
    "a selection": lambda x: (np if isinstance(x, np.ndarray) else opdef).where(
        x > 2, x - 3, x * 5
    ),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", STEPS)
def test_code_grows_no_faster_than_the_graph(name):
    def repeated(x, times):
        for _ in range(times):
            x = STEPS[name](x)
        return x

    def code(times):
        module = opdef.build(function_of(lambda x: repeated(x, times), x), "generic")
        same(module(x), repeated(x, times))
        return len(module.source())

    x = sample(300, "int64")
    short, long = code(15), code(90)
    assert long < 9 * short and long < 90 * 1000
