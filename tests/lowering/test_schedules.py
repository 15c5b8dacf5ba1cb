"""Schedules as values: each gives the right result or is refused, and none is ignored."""

import pickle

import numpy as np
import pytest
from cpu_jobs import JOBS
from support import identical, same, sample, unavailable

import opdef
import topi
from topi.cpu import Schedule

EMULATOR = "cuda -device=emulator"


def scheduled(compute, schedule):
    op = opdef.define(name="scheduled")(compute)
    return op.using("scheduled.generic", schedule=schedule)


def job(name, axis, schedule):
    op = scheduled(lambda x: JOBS[name][0](x, axis), schedule)
    return opdef.jit(lambda x: op(x))


def follows(name, schedule, shape, axis, target):
    """Whether it applies. If so it is right, and `explain` shows it."""
    fn, x = job(name, axis, schedule), sample(shape, "float32")
    try:
        got = fn(x, target=target)
    except opdef.DispatchError as error:
        assert "cannot apply" in str(error)
        return False
    same(got, JOBS[name][1](x, axis), rtol=1e-4 * (name == "logcumsumexp"))
    assert all(f"{k}={v!r}" in fn.explain() for k, v in schedule.options.items() if k != "threads")
    return True


LOOPS = ["cumsum", "exclusive", "cumprod", "affine", "affine total", "sum", "argmax", "recur"]
REFUSED = {
    "sequential": [],
    "prefix": ["cumprod", "recur"],
    "tiled": ["affine total", "recur"],
    "tree": ["cumprod", "recur"],
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("algorithm", REFUSED)
def test_each_cpu_algorithm(algorithm):
    tile = 128 if algorithm in ("tiled", "tree") else None
    schedule = Schedule(algorithm=algorithm, lanes=8, tile=tile, threads=2)
    refused = [name for name in LOOPS if not follows(name, schedule, (3, 1001), 1, "llvm")]
    assert refused == REFUSED[algorithm]


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_random_cpu_schedules(name):
    rng = np.random.default_rng(len(name))
    shapes = [((1,), 0), ((777,), 0), ((40, 70), 1), ((3, 700, 5), 1), ((300, 70), 0), ((70, 3), 1)]
    algorithms = ["rows", "columns", "squares"] if name == "map" else [*REFUSED]
    applied = 0
    for algorithm in [None, *algorithms]:
        for shape, axis in shapes:
            lanes, threads = int(rng.choice([4, 8, 16, 32])), int(rng.integers(1, 4))
            tile = int(rng.choice([64, 256])) if algorithm in ("tiled", "tree") else None
            schedule = Schedule(algorithm=algorithm, lanes=lanes, tile=tile, threads=threads)
            applied += follows(name, schedule, shape, axis, "llvm")
    assert applied or name == "nonzero"


CUDA_CASES = [
    ("cumsum", "scan", 64, 8, (2, 1500), 1),
    ("affine", "serial", 128, 16, (70, 3), 0),
    ("sum", "reduce", 64, None, (5000,), 0),
    *(
        pytest.param(name, algorithm, threads, items, shape, axis, marks=pytest.mark.slow)
        for name, algorithm, items in [
            ("exclusive", "scan", 32), ("cumprod", "scan", 16), ("argmax", "scan", 8),
            ("sum", "scan", 8), ("sum", "reduce", None), ("recur", "serial", 8),
            ("cumsum", "serial", 32), ("map", None, None),
        ]
        for threads in (64, 256)
        for shape, axis in [((9001,), 0), ((40, 5), 1), ((300, 37), 0)]
    ),
]  # fmt: skip


@pytest.mark.parametrize(("name", "algorithm", "threads", "items", "shape", "axis"), CUDA_CASES)
def test_cuda_schedules(name, algorithm, threads, items, shape, axis):
    if reason := unavailable(EMULATOR):
        pytest.skip(reason)
    schedule = topi.cuda.Schedule(algorithm=algorithm, threads=threads, items_per_thread=items)
    assert follows(name, schedule, shape, axis, EMULATOR)


@pytest.mark.parametrize(
    ("compute", "schedule", "target", "reason"),
    [
        (lambda x: topi.cumsum(x, 0), Schedule(algorithm="prefix"), "llvm", "axis to be the last"),
        (lambda x: topi.cumsum(x, 0), Schedule(algorithm="rows"), "llvm", "is for a map"),
        (lambda x: x + 1, Schedule(tile=64), "llvm", "no choice of tile"),
        (lambda x: x + 1, Schedule(algorithm="tree"), "llvm", "it has no loop"),
        (lambda x: x + 1, Schedule(), "generic", "runs generic kernels"),
        (lambda x: x + 1, topi.cuda.Schedule(), "llvm", "runs cpu kernels"),
        (
            lambda x: opdef.matmul.using("matmul.library")(x, x),
            Schedule(threads=1),
            "llvm",
            "an extern",
        ),
        (lambda x: topi.cumsum(x), topi.cuda.Schedule(algorithm="reduce"), EMULATOR, "order"),
    ],
)
def test_a_schedule_that_cannot_apply_is_refused(compute, schedule, target, reason):
    if why := unavailable(target):
        pytest.skip(why)
    with pytest.raises(opdef.DispatchError, match=f"scheduled: topi.*cannot apply.*{reason}"):
        scheduled(compute, schedule)(np.ones((9, 9)), target=target)


@pytest.mark.parametrize(
    "options", [{"tile": 100}, {"lanes": 8.0}, {"threads": True}, {"algorithm": "fast"}]
)
def test_a_malformed_schedule_is_refused(options):
    with pytest.raises(opdef.DispatchError, match=f"{next(iter(options))}: expected"):
        Schedule(**options)


def test_equal_calls_with_two_schedules_keep_their_own_also_when_fused():
    x = np.random.default_rng(0).normal(size=5000)
    names = ["cumsum.tree", "cumsum.cpu", "cumsum.tiled"]
    both = opdef.jit(lambda x: tuple(opdef.cumsum.using(name)(x) * 1 for name in names))
    for got, name in zip(both(x), names):
        identical(got, opdef.cumsum.using(name)(x))
    assert both.num_kernels == 3 and "cumsum: cumsum.tree (forced)" in both.explain()
    assert all(f"algorithm='{name}'" in both.explain() for name in ("tree", "prefix", "tiled"))


def test_a_schedule_reaches_nested_operators_and_a_map_keeps_its_kernel():
    total = scheduled(lambda x: opdef.cumsum(x) * 2, Schedule(algorithm="sequential"))
    negated = scheduled(lambda x: -x, Schedule(lanes=4))
    fn = opdef.jit(lambda x: negated(total(x)) + 1)
    assert fn(np.arange(4.0)).tolist() == [1, -1, -5, -11]
    assert "'sequential'" in fn.explain() and "'rows', lanes=4" in fn.explain()


def test_a_forced_operator_has_gradients_and_pickles():
    forced = opdef.cumsum.using("cumsum.prefix")
    assert forced is opdef.cumsum.using("cumsum.prefix")
    assert opdef.grad(lambda x: opdef.sum(forced(x)))(np.ones(3)).tolist() == [3, 2, 1]
    assert pickle.loads(pickle.dumps(forced))([1, 2]).tolist() == [1, 3]
    assert "forced to cumsum.prefix" in str(forced(opdef.var("x", (2,))))


def test_forcing_needs_a_name_on_offer_whose_when_holds():
    with pytest.raises(opdef.DispatchError, match="'cumsum.fast'.*there are cumsum.cpu, "):
        opdef.cumsum.using("cumsum.fast")([1.0])
    x, tiled = opdef.var("x", ("n",)), opdef.cumsum.using("cumsum.tiled")
    for body in tiled(x), tiled(opdef.nonzero(x)[:, 0]):
        module = opdef.build(opdef.Function([x], body))
        assert len(module(np.ones(5000, "f4"))) == 5000
        with pytest.raises(opdef.DispatchError, match="cumsum.tiled cannot apply: its `when`"):
            module(np.ones(5, "f4"))


def test_a_strategy_extends_or_replaces():
    running = opdef.define_scan("running", topi.add, 0)

    def offer(name, plevel):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(running.compute, name, plevel, lambda x: x.shape[0] < 9)
        return lambda *_: strategy

    def chosen():
        calls = (running(opdef.var("x", (n,))) for n in (4, 99))
        return [opdef.select_implementation(call, "llvm").name for call in calls]

    running.register_strategy("cpu", extend=True)(offer("low", 1))
    assert chosen() == ["running.cpu", "running.cpu"]
    running.register_strategy("cpu", extend=True)(offer("high", 11))
    assert chosen() == ["high", "running.cpu"]
    assert running.using("low")([1, 2]).tolist() == [1, 3]
    running.register_strategy("cpu")(offer("only", 1))
    assert chosen() == ["only", "running.generic"]


def test_a_call_with_a_window_is_offered_only_the_default():
    x = np.arange(5000.0)
    one = opdef.cummin.using("cummin.cpu", schedule=Schedule(threads=1))
    same(one(x, window=2), np.maximum(x - 1, 0))
    with pytest.raises(opdef.DispatchError, match="there are cummin.cpu, cummin.generic"):
        opdef.cummin.using("cummin.tree")(x, window=2)


@pytest.mark.parametrize(
    ("family", "algorithm", "where"), [("cpu", "tiled", "llvm"), ("cuda", "serial", EMULATOR)]
)
def test_a_targets_scanop_is_the_core_with_its_schedule(family, algorithm, where):
    if reason := unavailable(where):
        pytest.skip(reason)
    module, x = getattr(topi, family), sample(5000, "int32")
    schedule = module.Schedule(algorithm=algorithm)
    fn = opdef.jit(lambda x: (module.scanop(x, topi.add, 0, schedule=schedule), module.cumsum(x)))
    same(fn(x, target=where), (x.cumsum(dtype="i4"),) * 2)
    assert fn.explain().count(f"algorithm={algorithm!r}") >= 1 and fn.num_kernels == 2
    with pytest.raises(opdef.DispatchError, match=f"expected a topi.{family}.Schedule, got 'fast'"):
        opdef.jit(lambda x: module.cumsum(x, schedule="fast"))(x, target=where)


def test_a_scheduled_scanop_has_the_gradient_of_the_core():
    schedule, x = Schedule(algorithm="sequential"), sample((9, 4), "float64")
    loss = opdef.grad(lambda x: topi.sum(topi.cpu.cumsum(x, 1, schedule=schedule)))
    same(loss(x), np.tile([4.0, 3, 2, 1], (9, 1)))
