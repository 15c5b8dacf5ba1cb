"""`opdef.jit`, and seeing inside it or a module: `explain`, `profile` and `source`."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import function_of, junk, run, same, sample, to_device

import opdef
import topi
from topi.cpu.llvm.machine import host

X = sample((4, 50), "float32")


def test_positional_arguments_are_inputs_and_keyword_only_ones_are_static(quick_target):
    traced = []

    @opdef.jit
    def scaled(x, scale, *, axis=1):
        """A scaled running sum."""
        traced.append(axis)
        return opdef.cumsum(x * scale, axis)

    assert (scaled.__name__, scaled.__doc__) == ("scaled", "A scaled running sum.")
    same(run(scaled, X, 2.0), np.cumsum(X * 2, 1))
    same(run(scaled, X[1:, :9].copy(), scale=-0.5), np.cumsum(X[1:, :9] * -0.5, 1))
    same(run(scaled, X, 3.0, axis=0), np.cumsum(X * 3, 0))
    same(run(scaled, X, 4.0, axis=1, out=junk(X.shape, X.dtype)), np.cumsum(X * 4, 1))
    assert traced == [1, 0]


def test_tuples_and_none_go_in_and_tuples_come_out(quick_target):
    @opdef.jit
    def mixed(pair, bias=None, *rest):
        total = pair[0] + pair[1] + sum(rest)
        return total, (pair[0], total if bias is None else total + bias)

    same(run(mixed, (X, X)), (2 * X, (X, 2 * X)))
    same(run(mixed, (X, X), 1, X, X), (4 * X, (X, 4 * X + 1)))


def test_a_jitted_function_inlines_into_another_and_into_a_graph(quick_target):
    inner = opdef.jit(lambda x: opdef.sign(x) * 2)
    outer = opdef.jit(lambda x: opdef.cumsum(inner(x), 1))
    for fn in (outer, opdef.build(function_of(outer, X))):
        same(run(fn, X), np.cumsum(np.sign(X) * 2, 1))
        assert fn.num_kernels == 1


def test_a_result_is_never_the_input_or_a_constant(quick_target):
    table = np.arange(3.0)
    fn = opdef.jit(lambda x: (x, table))
    x = to_device(X.copy())
    for result in fn(x):
        result[...] = -7
    same(fn(x), (X, np.arange(3.0)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: opdef.jit(3), "jit: expected a function, got 3"),
        (lambda: opdef.jit(lambda x, out: x), "every call takes out= and target="),
        (lambda: opdef.jit(lambda x, y: x)(X), "missing a required argument: 'y'"),
        (lambda: opdef.jit(lambda x: None)(X), "expected a tensor or a tuple of them"),
        (lambda: opdef.jit(lambda x: {"y": None})(X), "expected a tensor"),
        (lambda: opdef.jit(lambda x, mode: x)(X, "fast"), "mode: expected one of the dtypes"),
        (lambda: opdef.jit(lambda x, *, k: x)(X, k=bytearray()), "must be hashable"),
        (lambda: opdef.jit(lambda x: x).explain(), "nothing has been traced yet"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(opdef.OpdefError, match=message):
        call()


def argsort(x, out):
    out[...] = x.argsort(kind="stable")


@opdef.define
def ranks(x):
    return topi.extern(argsort, [x], opdef.TensorType(x.shape, "int64"))


def model(x):
    return ranks(opdef.cumsum(opdef.sign(x), 1) + 1)


def test_explain_gives_kernels_choices_and_memory():
    x = opdef.var("x", ("n", 50))
    module = opdef.build(opdef.Function([x], model(x)), "llvm")
    assert module.explain().endswith("memory: planned at the first run")
    assert "Tensor[(n, 50), int64]" in module.explain()
    module(X)
    assert module.explain().splitlines() == [
        "target: llvm",
        "kernels: 2",
        "  0. scan: sign.generic, cumsum.cpu, add.generic -> Tensor[(4, 50), float32]",
        f"     topi.cpu.Schedule(algorithm='prefix', lanes={host().vector_bytes // 4}, threads=1)",
        "  1. extern argsort: ranks.generic -> Tensor[(4, 50), int64]",
        "implementations:",
        "  sign: sign.generic (its own compute)",
        "  cumsum: cumsum.cpu (plevel 10)",
        "  add: add.generic (its own compute)",
        "  ranks: ranks.generic (its own compute)",
        "memory: an arena of 832 bytes",
        "  0 to 800: Tensor[(4, 50), float32]",
    ]


def test_reports_describe_this_threads_last_run():
    fn = opdef.jit(model)

    def planned(x):
        fn(x, target="generic")
        return fn.arena_bytes

    with ThreadPoolExecutor(1) as pool:
        assert (planned(X), pool.submit(planned, X[:2]).result()) == (832, 448)
    assert fn.arena_bytes == 832


def test_an_operator_can_be_jitted_as_it_is():
    fn = opdef.jit(opdef.cumsum)
    same(fn(X, axis=1), np.cumsum(X, 1))
    assert "cumsum: cumsum.cpu" in fn.explain()


def test_profile_has_a_row_per_kernel(quick_target):
    graph, debug = (opdef.build(function_of(model, X), executor=e) for e in ("graph", "debug"))
    for fn, kernels in ((opdef.jit(model), 2), (graph, 2), (debug, 4)):
        head, *rows, total = fn.profile(to_device(X)).splitlines()
        assert head.split() == ["kernel", "time", "(us)", "share", "GB/s", "operators"]
        cells = [re.fullmatch(r" *(\d+) +([\d.]+) +(\d+)% +([\d.]+)  (.+)", row) for row in rows]
        assert [int(row[1]) for row in cells] == list(range(kernels))
        assert sum(int(row[3]) for row in cells) == pytest.approx(100, abs=kernels)
        assert sum(float(row[2]) for row in cells) == pytest.approx(float(total[6:]), abs=0.3)
        assert "cumsum" in "".join(row[5] for row in cells)
        same(run(fn, X), np.argsort(np.cumsum(np.sign(X), 1), kind="stable"))


@pytest.mark.parametrize(
    ("where", "words"), [("llvm", "define "), ("cuda", "__global__"), ("generic", "ScanKernel")]
)
def test_source_needs_no_run_no_device_and_no_compiler(where, words):
    before = opdef.compile_count()
    x = opdef.var("x", ("n",), "uint16")
    module = opdef.build(opdef.Function([x], opdef.cummin(x ^ 12345)), where)
    assert words in module.source() and "12345" in module.source()
    assert opdef.compile_count() == before


def test_source_shows_what_a_jitted_function_last_ran():
    fn = opdef.jit(lambda x, *, k: topi.cumsum(x + k))
    for k, other in ((12345, 54321), (54321, 12345)):
        fn(np.ones(5, "int32"), k=k, target="generic")
        assert str(k) in fn.source() and str(other) not in fn.source()
