"""Long use, threads that compile at once, memory that runs out, and names that are only names."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import attrs
import numpy as np
import pytest
from support import run, same, sample

import opdef
import topi
from opdef.runtime import plan
from topi.cpu import backend

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def printed_by(program):
    """The words that `program` prints in a process of its own, whose memory is all its doing."""
    prelude = """
    import gc, resource, numpy as np, opdef, topi

    def megabytes(field):
        gc.collect()
        return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize() / 2**20
    """
    code = textwrap.dedent(prelude) + textwrap.dedent(program)
    paths = {"PYTHONPATH": str(Path(opdef.__file__).parent.parent)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | paths, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def growth(setup, warm_up, steps):
    """What `steps` calls of `step(k)` add after `warm_up` calls: (resident MB, Python objects)."""
    measure = f"""
    for k in range({warm_up}):
        step(k)
    before = megabytes(1), len(gc.get_objects())
    for k in range({warm_up}, {warm_up + steps}):
        step(k)
    print(megabytes(1) - before[0], len(gc.get_objects()) - before[1])
    """
    megabytes, objects = printed_by(textwrap.dedent(setup) + textwrap.dedent(measure))
    return float(megabytes), int(objects)


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("calls", [4096, pytest.param(102_400, marks=pytest.mark.slow)])
def test_calls_with_changing_shapes_leave_memory_flat(calls):
    setup = """
    x = opdef.var("x", ("n", "m"), "int64")
    module = opdef.build(opdef.Function([x], opdef.cumsum(opdef.nonzero(opdef.cumsum(x, 0)), 0)))
    jitted = opdef.jit(lambda x, bias: opdef.cumsum(x + bias, 1)[::-1])
    calls = [opdef.cumsum, module, lambda x: jitted(x, x.size), lambda x: opdef.cummax(x, 0)]

    def step(k):
        shape = divmod(k // 4 * 7919 % 170**2, 170)  # Each once, in no order of size.
        calls[k % 4](np.ones(np.add(shape, 2), "int64"))
        if k % 2048 == 0:  # Python waits long to free a dropped plan, which has cycles.
            gc.collect()
    """
    # Both counts are whole cycles of the caches, which drop half of their entries when full.
    megabytes, objects = growth(setup, 8192, calls)
    assert megabytes < 3 and objects < calls // 4


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(
    ("constant", "warm_up", "times"),
    [("k % 3", 300, 300), pytest.param("k", 300, 500, marks=pytest.mark.slow)],
)
def test_redefinitions_leave_memory_flat(constant, warm_up, times):
    setup = f"""
    import attrs
    x = np.arange(5)

    def step(k):
        shift = {constant}

        @attrs.frozen
        class Options:
            axis: int = opdef.attr(0)

        @opdef.define(attrs=Options)
        def shifted(attrs, x):
            return topi.cumsum(x + shift, attrs.axis)

        assert shifted(x)[-1] == 10 + 5 * shift
    """
    megabytes, objects = growth(setup, warm_up, times)
    assert megabytes < 2 + times / 200 and objects < times


def test_an_operator_that_is_defined_again_frees_its_attrs_class():
    def define():
        @attrs.frozen
        class Options:
            axis: int = opdef.attr(0)

        op = opdef.define(attrs=Options, name="redefined")(lambda a, x: topi.cumsum(x, a.axis))
        same(op(np.arange(3), target="generic"), np.array([0, 1, 3]))
        return weakref.ref(Options)

    first, second = define(), define()
    gc.collect()
    gc.collect()  # The first pass only ends the weak caches' entries.
    assert first() is None and second() is not None


def test_the_code_of_dropped_functions_is_freed(monkeypatch):
    monkeypatch.setattr(backend, "_latest", deque(maxlen=2))
    x, before = np.arange(3), set(backend._by_source)
    functions = [opdef.jit(partial(lambda k, x: x + k, 70_001 + k)) for k in range(8)]
    assert [fn(x, target="llvm")[0] for fn in functions] == list(range(70_001, 70_009))
    kept = functions[0]
    del functions
    backend._partition.cache_clear()
    gc.collect()
    assert len(set(backend._by_source) - before) == 3
    count = opdef.compile_count()
    same(kept(np.arange(5), target="llvm"), np.arange(5) + 70_001)
    assert opdef.compile_count() == count


def test_a_module_that_is_dropped_frees_its_arena():
    x = np.ones(1000, "int64")
    fn = opdef.jit(lambda x: opdef.cumsum(opdef.cumsum(x)[::-1]))
    fn(x)
    (arena,) = fn._workspace.arenas.values()
    reference = weakref.ref(arena)
    del fn, arena
    gc.collect()
    assert reference() is None


def test_threads_compile_at_once(target):
    count = 3 if target.device else 8
    shared, start = opdef.jit(lambda x: opdef.cummax(x ^ 7919)), threading.Barrier(count)
    x = sample(500, "int64")

    def work(k):
        start.wait()
        with target:
            own = opdef.define(name=f"racing{k}")(lambda x: topi.cumsum(x * (7000 + k)))
            return run(shared, x), run(own, x)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            results = list(pool.map(work, range(count)))
    finally:
        sys.setswitchinterval(interval)
    for k, pair in enumerate(results):
        same(pair, (np.maximum.accumulate(x ^ 7919), np.cumsum(x * (7000 + k))))


@on_linux
def test_running_out_of_memory_leaves_the_library_usable():
    program = """
    x = opdef.var("x", ("n",), "int8")
    wide = opdef.cumsum(x, dtype="int64")
    graphs = [wide, opdef.sum(opdef.cumsum(wide[::-1])), opdef.sum(opdef.nonzero(x))]
    modules = [opdef.build(opdef.Function([x], body)) for body in graphs]
    small, large = np.ones(1 << 20, "int8"), np.broadcast_to(np.int8(1), 1 << 28)
    expected = [module(small) for module in modules]
    resource.setrlimit(resource.RLIMIT_AS, (int(megabytes(0) + 1000) << 20, -1))
    for module, result in zip(modules * 2, expected * 2):
        try:
            module(large)
        except MemoryError:
            print(np.array_equal(module(small), result))
    """
    assert printed_by(program) == ["True"] * 6


def test_an_arena_that_cannot_grow_midway_leaves_out_untouched(target, monkeypatch):
    fn = opdef.jit(lambda x: (opdef.cumsum(x), opdef.sum(opdef.cumsum(opdef.nonzero(x)[::-1]))))
    x, grown = np.ones(500, "int64"), plan.grown
    out = np.full_like(x, -1)

    def failing(old, size, *rest):
        if size > 1000:
            raise MemoryError
        return grown(old, size, *rest)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(plan, "grown", failing)
        run(fn, x, out=(out, None))
    same(out, np.full_like(x, -1))
    same(run(fn, x), (np.cumsum(x), np.arange(500)[::-1].cumsum().sum()))


@pytest.mark.parametrize("rows", [2**40, 2**61, 2**70])
def test_a_result_that_no_memory_could_hold_is_refused(rows):
    with pytest.raises((MemoryError, opdef.OpdefError)):
        opdef.broadcast_to(np.ones(1000), (rows, 1000))


NAMES = ['a"; }\n#error', "x\\", "*/ %1 = @f(); /*", "{0} {x} %s $y", "数据\0", "\ud800", "kernel"]


@attrs.frozen
class Labelled:
    label: str = ""


def named_graph(name):
    """One graph, with `name` wherever a user can put a word."""
    op = opdef.define(attrs=Labelled, name=name)(lambda attrs, x, at: topi.cumsum(x[at] * 3))

    @op.register_strategy("cpu", "cuda")
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(op.compute, name=name)
        return strategy

    x, at = opdef.var(name, (name,), "int32"), opdef.var(name, (name,), "int64")
    return opdef.Function([x, at], op(x + 1, at, label=name))


@pytest.mark.parametrize("where", ["generic", "llvm", "cuda"])
def test_names_never_reach_generated_code(where):
    plain = opdef.build(named_graph("plain"), where).source()
    assert [opdef.build(named_graph(name), where).source() for name in NAMES] == [plain] * 7


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_names_come_back_in_messages_as_they_are(quick_target, name):
    module, x = opdef.build(named_graph(name)), np.arange(3, dtype="int32")
    same(run(module, x, np.array([2, 0, 1])), np.int32([9, 12, 18]))
    assert name in module.explain()
    with pytest.raises(IndexError):
        run(module, x, np.array([3, 0, 1]))
    with pytest.raises(opdef.TypeInferenceError) as caught:
        run(module, x, np.array([0]))
    assert str(caught.value).startswith(f"module: {name}: ")
