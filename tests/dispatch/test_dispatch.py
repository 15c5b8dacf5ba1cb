"""Targets, strategies, and which implementation runs."""

import asyncio
import contextlib
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from support import executors, run, same

import opdef
import topi
from opdef import Target, select_implementation, var
from strategies import kinds


@pytest.mark.parametrize(
    ("text", "keys", "chosen"),
    [
        ("generic", (), "generic"),
        ("llvm", ("cpu",), "cpu"),
        ("llvm -keys=arm,cpu -libs=cub", ("arm", "cpu"), "cpu"),
        ("cuda", ("cuda", "gpu"), "cuda"),
        ("nvptx", ("cuda", "gpu"), "cuda"),
        ("cuda -device=emulator", ("emulator", "cuda", "gpu"), "cuda"),
        ("cuda -libs=cub", ("cuda", "gpu"), "cub"),
        (" cuda\t-libs=cudnn,thrust\n", ("cuda", "gpu"), "cub"),
        *((name, (name, "gpu"), "cuda") for name in ("rocm", "vulkan", "metal", "opencl")),
    ],
)
def test_each_targets_keys_and_scan(text, keys, chosen):
    assert Target(text).keys == keys
    for target in (text, Target(text)):
        choice = select_implementation(opdef.cumsum(var("x", ("n",))), target)
        assert (choice.name, choice.plevel) == (f"cumsum.{chosen}", 15 if chosen == "cub" else 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lvm", "got 'lvm'; did you mean 'llvm'"),
        ("gpu", "did you mean 'cuda'"),
        ("", "expected one of generic, llvm"),
        ("llvm -mcpu=x", "got '-mcpu=x'"),
        ("llvm -mabi=x", "got '-mabi=x'"),
        ("cuda -mcpu=x", "only llvm takes -mcpu"),
        ("llvm -keys=a -keys=b", "each at most once, got '-keys=b'"),
        ("cuda -device=a,b", "got '-device=a,b'"),
        (3, "expected a Target or its text, got 3"),
        (["llvm"], "expected a Target or its text"),
        ("opencl", "opencl has no back end.*build for vulkan"),
    ],
)
def test_a_bad_target_is_explained(text, message):
    x = var("x", (2,))
    with pytest.raises(opdef.DispatchError, match=f"cumsum: .*{message}"):
        opdef.cumsum(np.ones(2), target=text)
    with pytest.raises(opdef.DispatchError, match=message):
        opdef.build(opdef.Function([x], -x), text)


_PIECES = [
    " -keys=",
    " -device=",
    " --libs=",
    " -libs=cub",
    " -keys=gpu,a",
    "cpu",
    "emulator",
    *" ,=-",
]


@pytest.mark.parametrize("runs", [300, pytest.param(20_000, marks=pytest.mark.slow)])
def test_any_text_is_refused_or_round_trips(runs, monkeypatch):
    monkeypatch.setattr(kinds, "_offered", cache(kinds._offered))  # It reads every package.
    rng, accepted = random.Random(0), 0
    for _ in range(runs):
        odd = chr(rng.randrange(rng.choice([0x80, 0x3000, 0x110000])))
        pieces = rng.choices([*_PIECES, odd], k=rng.randint(0, 6))
        try:
            target = Target(rng.choice(["llvm", "cuda", "generic", "metal", ""]) + "".join(pieces))
        except opdef.DispatchError:
            continue
        accepted += 1
        assert len(set(target.keys)) == len(target.keys)
        assert Target(str(target)) == target
    assert accepted > runs // 10


def test_the_context_nests_and_is_local_to_its_thread_or_task():
    async def inside(text):
        with Target(text):
            await asyncio.sleep(0)
            return Target.current().kind

    async def both():
        return await asyncio.gather(inside("cuda"), inside("metal"))

    with Target("generic") as outer, ThreadPoolExecutor(1) as pool:
        with contextlib.suppress(KeyError), Target("llvm"), outer:
            raise KeyError
        assert asyncio.run(both()) == ["cuda", "metal"]
        assert pool.submit(Target.current).result() is None
        assert Target.current() is outer
    assert Target.current() is None


def marked():
    """An operator whose result shows which implementation ran. Its own compute gives 0."""
    return opdef.define(name="marked")(lambda x: x * 0)


def offer(op, key, *options):
    """Each option is (mark, plevel, when)."""

    @op.register_strategy(key)
    def _(attrs, input_types, out_type, target):
        assert attrs is None and isinstance(target, Target) and input_types == [out_type]
        strategy = opdef.OpStrategy()
        for mark, plevel, when in options:
            strategy.add_implementation(lambda x, k=mark: x * 0 + k, f"mark{mark}", plevel, when)
        return strategy


def mark(fn, length=3, **named):
    return run(fn, np.ones(length, "int64"), **named)[0]


def test_the_argument_beats_the_context_which_beats_the_device():
    op = marked()
    offer(op, "cpu", (1, 10, None))
    offer(op, "special", (2, 10, None))
    for _ in range(2):
        assert mark(op) == 1
        with Target("generic"):
            assert (mark(op), mark(op, target="llvm -keys=special")) == (0, 2)


def test_the_key_gpu_serves_every_gpu():
    def chosen(target):
        return select_implementation(op(var("x", (3,))), target).name

    op = opdef.define_scan("running", topi.add, 0)
    op.register_strategy("cuda")(lambda *_: opdef.OpStrategy())
    assert chosen("cuda") == chosen("metal") == "running.cuda"
    assert op(np.ones(3), target="llvm -keys=gpu").tolist() == [1, 2, 3]
    assert mark(op, target="llvm -keys=gpu") == 1
    op.register_strategy("gpu")(lambda *_: mine)
    mine = opdef.OpStrategy()
    mine.add_implementation(lambda attrs, x: x, "mine")
    assert chosen("cuda") == chosen("metal") == "mine"


def test_keys_then_plevel_then_order_then_the_own_compute():
    op = marked()
    offer(op, "first", (1, 5, lambda x: x.shape[0] < 3), (2, 6, lambda x: x.shape[0] < 2))
    offer(op, "second", *((k, 99, lambda x: x.shape[0] < 4) for k in (3, 4)))
    target, x = "generic -keys=none,first,second", var("x", ("n",), "int64")
    with Target(target):
        for fn in (op, opdef.jit(lambda x: op(x)), *executors(opdef.Function([x], op(x)))):
            assert [mark(fn, length) for length in (1, 2, 3, 4, 1, 4)] == [2, 1, 3, 0, 2, 0]
    names = [select_implementation(op(var("x", (k,))), target).name for k in (1, 2, 3, 4)]
    assert names == ["mark2", "mark1", "mark3", "marked.generic"]


@pytest.mark.parametrize("length", ["n", opdef.Any])
@pytest.mark.parametrize("when", [lambda x: x.shape[0] <= 32, lambda x: x.shape[0] != 0])
def test_when_is_false_where_a_size_is_not_known(length, when):
    op = marked()
    offer(op, "cpu", (1, 10, when))
    assert select_implementation(op(var("x", (length,))), "llvm").name == "marked.generic"
    assert mark(op) == 1
    assert mark(opdef.jit(lambda x: op(topi.compact(x > 0, x)))) == 0


def test_a_module_keeps_one_plan_per_outcome_and_says_why():
    traced, op = [], marked()

    @opdef.define
    def counted(x):
        traced.append(x.shape)
        return op(x)

    offer(op, "cpu", (1, 15, lambda x: x.shape[0] <= 32))
    x = var("x", ("n",), "int64")
    module = opdef.build(opdef.Function([x], counted(x)))
    assert (mark(module, 5), mark(module, 50)) == (1, 0)
    traced.clear()
    assert (mark(module, 6), mark(module, 60), traced) == (1, 0, [])
    assert "mark1 declined, as its `when` is false for Tensor[(60,), int64]" in module.explain()


def test_a_registration_reaches_eager_calls_and_not_built_modules():
    op, x = marked(), var("x", ("n",), "int64")
    jitted, modules = opdef.jit(lambda x: op(x)), executors(opdef.Function([x], op(x)))
    assert [mark(fn) for fn in (op, jitted, *modules)] == [0, 0, 0, 0]
    offer(op, "cpu", (1, 10, None))
    for length in (3, 9):
        assert [mark(fn, length) for fn in (op, jitted, *modules)] == [1, 1, 0, 0]
    assert modules[0](np.ones(9, "int64")[::2])[0] == 0


def test_an_implementation_must_give_the_operators_type():
    op = marked()
    offer(op, "cpu", (0.5, 10, None))
    with pytest.raises(opdef.TypeInferenceError, match=r"marked: .*int64.*mark0.5 gives .*float64"):
        mark(op)


def test_a_wrong_strategy_is_explained():
    op = marked()
    with pytest.raises(opdef.DefinitionError, match="marked: expected target keys"):
        op.register_strategy(lambda *_: None)
    op.register_strategy("cpu")(lambda *_: None)
    with pytest.raises(opdef.DispatchError, match="marked: .*returns an OpStrategy, got None"):
        mark(op)
    with pytest.raises(opdef.DispatchError, match="plevel: expected an int, got 'high'"):
        opdef.OpStrategy().add_implementation(abs, plevel="high")


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_a_stage_bound_to_another_targets_kernel_is_refused(target, kind):
    bound, x = getattr(topi, kind), np.arange(1, 6)
    fn = opdef.jit(lambda x: bound.cumsum(x))
    if kind in target.keys:
        same(run(fn, x), x.cumsum())
    else:
        with pytest.raises(opdef.DispatchError, match=f"topi.{kind}.cumsum is bound to the {kind}"):
            run(fn, x)


def test_relays_building_blocks(target):
    if target.kind != "cuda":
        pytest.skip("they are bound to the CUDA kernel")
    x = np.arange(1, 7, dtype="int8").reshape(2, 3)
    exclusive = opdef.jit(lambda x: topi.cuda.exclusive_scan(x, -1, True, "int64"))
    same(run(exclusive, x), (x.cumsum(1) - x, x.sum(1)))
    inclusive = opdef.jit(lambda x: topi.cuda.inclusive_scan(x, 0, binop=topi.multiply, identity=1))
    same(run(inclusive, x), x.cumprod(0, "int8"))
