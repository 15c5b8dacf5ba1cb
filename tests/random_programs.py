"""Random programs against NumPy: a graph, its transforms, schedules, layouts and sizes.

`python tests/random_programs.py --minutes 30 --seed 1000` runs one seed after another.
"""

import argparse
import faulthandler
import random
import sys
import time
import traceback
import warnings
from collections import Counter
from itertools import count

import attrs
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
from random_graphs import dtypes_of, elements, is_exact, random_graph, random_inputs, rounds
from random_operators import Loop, scanned
from support import LAYOUTS, TARGETS, WGPU, identical, junk, run, to_device, unavailable

import opdef
import topi
from opdef.graph import indexing
from opdef.graph.expr import Call, Const, Item, Tuple, resized
from opdef.graph.nodes import nodes
from strategies.target import backend_for
from topi.ir import sizes
from topi.ir.dtypes import NAMES, is_complex, is_float
from topi.util import trees

QUICK = 100  # A seed below this gives a short program, on one pair of sizes.
_SMALL = [(5, 3), (0, 2), (1, 1), (2, 0), (1, 7), (9, 1), (2, 2)]
_MEDIUM = [(67, 9), (17, 33), (3, 130), (40, 16)]
_LARGE = [(700, 9), (5, 1100), (130, 70), (2100, 2), (33, 257)]
_HUGE = [(140_001, 1), (2, 135_000), (520, 300), (40, 4099), (20_000, 7)]
# Their references are loops in Python.
_PYTHON_LOOPS = {"any_recurrence", "any_layer", "ragged_sums", "linear_recurrence", "scatter"}
_SCANS = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "logcumsumexp": np.logaddexp,
}
_PIECEWISE_CONSTANT = {"sign", "floor", "floor_divide"}


def _wide(x):
    x = np.asarray(x)
    return x.astype("complex128" if is_complex(x.dtype) else "float64") if is_float(x.dtype) else x


def _largest(values):
    floats = (_wide(x) for x in trees.present(values) if is_float(np.asarray(x).dtype))
    return max((abs(x[np.isfinite(x)]).max(initial=0) for x in floats), default=0)


def _reference(op, options, inputs):
    """A built-in scan's own reference knows neither keys nor windows."""
    if op.name not in _SCANS or not (given := op._named(inputs)):
        return op._invoke(op.reference, options, inputs)
    blank = attrs.evolve(options, axis=0, exclusive=True)
    identity, ufunc = op.reference(blank, np.zeros(1, inputs[0].dtype))[0], _SCANS[op.name]
    data = [inputs[0].astype(identity.dtype)]
    return scanned(data, lambda a, b: [ufunc(a[0], b[0])], [identity], options, **given)[0]


def in_numpy(function, inputs, finish):
    """The value of each call, by its operator's reference and then by `finish`, and the results."""
    bound = {
        sizes.as_atom(size): n
        for param, x in zip(function.params, inputs)
        for size, n in zip(param.shape, x.shape)
        if not isinstance(size, int)
    }
    values = {}

    def call(node, op, options, operands):
        def prepared(x):
            if not isinstance(x, np.ndarray) or not is_float(x.dtype):
                return x
            return _wide(x) if rounds(node) else x.astype("f4") if x.dtype == "bfloat16" else x

        operands = [trees.map_leaves(prepared, x) for x in operands]
        result = _reference(op, resized(options, bound), operands)
        parts = zip(result if isinstance(result, tuple | list) else [result], dtypes_of(node))
        parts = tuple(finish(node, k, np.asarray(x), t, operands) for k, (x, t) in enumerate(parts))
        values[node] = parts
        return parts if isinstance(node.checked_type, opdef.TupleType) else parts[0]

    known = dict(zip(function.params, inputs))
    for node in nodes(function.body):
        if isinstance(node, Const):
            known[node] = node.value.item() if node.type.weak else node.value
        elif isinstance(node, Tuple):
            known[node] = tuple(known[x] for x in node.operands)
        elif isinstance(node, Item):
            known[node] = known[node.operands[0]][indexing.decode(node.key)[0]]
        elif isinstance(node, Call):
            known[node] = call(node, node.op, node.attrs, [*map(known.get, node.args)])
    return values, known[function.body]


def _rounded(node, k, x, dtype, operands):
    return x.astype(dtype)


def _noisy(rng):
    """Adds about the error that each call may make."""

    def finish(node, k, x, dtype, operands):
        x = x.astype(dtype)
        if not is_float(dtype) or is_exact(node):
            return x
        info, x = ml_dtypes.finfo(dtype), _wide(x)
        error = float(info.eps) * abs(np.nan_to_num(x, posinf=0, neginf=0))
        if rounds(node):
            longest = max(max(np.shape(y), default=1) for y in trees.present(operands))
            relative = float(info.eps) + min(float(info.eps), 1e-7) * longest**0.5
            error = relative * _largest([x, operands]) + float(info.smallest_subnormal)
        return x + error * rng.choice([-1, -0.7, 0.8, 1.1], x.shape)

    return finish


def _near(found, expected, tolerance, where, what):
    wrong = where & (found != expected) & ((found == found) | (expected == expected))
    wrong &= ~(abs(found - expected) <= tolerance) if is_float(found.dtype) else True
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        told = f"{found[at]}, not {expected[at]} ± {np.max(tolerance):.2g}"
        raise AssertionError(f"{what}{list(at)} is {told}; {wrong.sum()} of {wrong.size} differ")


def check_values(function, inputs, found):
    """A result may be off by some times what it moves when rounding errors are simulated."""
    values, expected = in_numpy(function, inputs, _rounded)
    if any(
        is_complex(x.dtype) and not np.isfinite(x).all() for x in trees.leaves([*values.values()])
    ):
        return  # Complex infinities follow other rules than NumPy's.
    others = [in_numpy(function, inputs, _noisy(np.random.default_rng(k)))[1] for k in range(2)]
    for k, (got, want, *noisy) in enumerate(zip(found, expected, *others, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"result {k}"
        got, want, sure, tolerance = _wide(got), _wide(want), True, 0
        for x in map(_wide, noisy if is_float(want.dtype) else ()):
            sure &= np.isfinite(x - want) | (x == want) | ((x != x) & (want != want))
            tolerance = max(tolerance, 8 * _largest(x - want))
        _near(got, want, tolerance, sure, f"result {k}")


def check_slopes(function, inputs, tangents, weights, ahead, back):
    """`jvp` against finite differences, and `vjp` against `jvp`."""
    values = in_numpy(function, inputs, _rounded)[0]

    def frozen(node, k, x, dtype, operands):
        name = node.op.name if isinstance(node, Call) else ""
        if not is_float(dtype) or name in _PIECEWISE_CONSTANT:
            return values[node][k]
        return np.asarray(operands[0] if name == "cast" else x, _wide(values[node][k]).dtype)

    def moved(step):
        there = [x if t is None else _wide(x) + step * _wide(t) for x, t in zip(inputs, tangents)]
        values, results = in_numpy(function, list(map(np.asarray, there)), frozen)
        return trees.leaves([*values.values()]), results

    step, single = 1e-7, any(t in ("float32", "complex64") for x in values for t in dtypes_of(x))
    single |= any(x.dtype in ("float32", "complex64") for x in inputs)
    (low, before), (middle, at), (high, after) = map(moved, (-step, 0, step))
    finite = all(np.isfinite(x).all() for x in middle)
    scale = 1 + _largest([(b - a) / step for a, b in zip(low, high) if is_float(a.dtype)])
    floor = (1e-3 if single else 1e-6) * scale + 1e-7 * _largest(middle)
    for k, (got, a, b, c) in enumerate(zip(ahead, before, at, after)):
        if got is not None and a.shape == b.shape == c.shape:  # A step can part equal values.
            left, right = (b - a) / step, (c - b) / step
            sure = np.isfinite(left + right) & (finite | np.isfinite(got))
            _near(_wide(got), (left + right) / 2, floor + abs(left - right), sure, f"tangent {k}")
    forward, reverse = (
        np.concatenate([[0], *((_wide(a).conj() * b).real.ravel() for a, b in pairs)])
        for pairs in (zip(*map(trees.present, x)) for x in ((ahead, weights), (back, tangents)))
    )
    if finite or np.isfinite(forward.sum() + reverse.sum()):
        size = np.linalg.norm(forward) + np.linalg.norm(reverse) + scale * len(forward) ** 0.5
        gap = forward.sum() - reverse.sum()
        assert abs(gap) <= (1e-4 if single else 1e-10) * size, f"vjp and jvp are {gap} apart"


def _random_schedule(rng, kind, tuned):
    if kind == "cuda":
        options = {"algorithm": ["serial", "scan", "reduce"], "threads": [64, 128, 256]}
        options |= {"items_per_thread": [8, 16, 32], "compensated": [True, False]}
    else:
        loops, maps = ["sequential", "prefix", "tiled", "tree"], ["rows", "columns", "squares"]
        options = {"algorithm": loops if tuned else maps, "lanes": [4, 8, 16, 32][: 3 + tuned]}
        options |= {"threads": [1, 2, 3], "tile": [64, 256] if tuned else [None]}
    chosen = {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.6}
    return (topi.cuda if kind == "cuda" else topi.cpu).Schedule(tuned=tuned, **chosen)


def _scheduled(function, rng, kind):
    """Loops get tuned schedules, which give way where they cannot apply. Some maps are forced."""

    def rule(call):
        if call.op.name == "any_layer":
            schedule = getattr(topi, "cuda" if kind == "cuda" else "cpu").Schedule
            chunks = schedule(algorithm="chunked", tile=rng.choice([4, 16]), tuned=True)
            return Call(call.op.using("any_layer.generic", schedule=chunks), call.args, call.attrs)
        is_map = call.op.name in ("add", "multiply", "transpose", "cast") and call.ndim
        if is_map and (kind == "cuda" or rng.random() < 0.6):
            return None
        schedule = _random_schedule(rng, kind, tuned=not is_map)
        forced = call.op.using(f"{call.op.name}.generic", schedule=schedule)
        return Call(forced, call.args, call.attrs)

    return opdef.rewrite(function, rule)


def _sizes(function, rng, kind):
    """A small pair of sizes, and one as large as the target and the references can soon do."""
    calls = [x for x in nodes(function.body) if isinstance(x, Call)]
    slow = any(x.op.name in _PYTHON_LOOPS or _groups(x) for x in calls)
    tensors = [x for x in nodes(function.body) if isinstance(x.checked_type, opdef.TensorType)]
    limit = 30_000 if kind in ("generic", "cuda") else 100_000 if slow else 600_000
    pairs = rng.choice([_MEDIUM, _LARGE, _LARGE if slow else _HUGE])
    fit = [p for p in pairs if all(elements(x, *p) <= limit for x in tensors)]
    return [rng.choice(_SMALL), rng.choice(fit or _MEDIUM)]


def _groups(call):
    return call.op.name != "any_total" and getattr(call.attrs, "num_groups", None)


def _sums_products(x):
    """Whether the node `x` may be tiled when it is fused, which changes last bits."""
    is_sum = isinstance(x, Call) and x.op.name == "sum"
    return is_sum and isinstance(x.args[0], Call) and x.args[0].op.name == "multiply"


def _with_slopes(function):
    """A function of the inputs, their tangents and the results' cotangents, those of floats."""

    def spread(values, given):
        rest = iter(given)
        return tuple(next(rest) if is_float(x.dtype) else None for x in values)

    def fn(inputs, tangents, weights):
        results, ahead = opdef.jvp(function, inputs, spread(inputs, tangents))
        back = opdef.vjp(function, *inputs)[1](spread(results, weights))
        return results, tuple(trees.present(ahead)), tuple(trees.present(back))

    return fn, spread


def check(seed, target, say=lambda text: None):
    """Run the program `seed` on `target`, and raise if it is wrong. `say` hears what it is."""
    rng, kind = random.Random(f"program {seed}"), opdef.Target(target).kind
    if seed % 10 == 7 and backend_for(opdef.Target(target)).on_host:
        check_labels(seed)
    slopes, batched, forced, reparsed, strided = (
        rng.random() < p for p in (0.4, 0.3, 0.4, 0.5, 0.4)
    )
    dtypes = [x for x in NAMES if not (slopes and x.endswith("float16"))]
    rules = 2 if seed < QUICK else rng.randint(2, 4 if slopes else 7)
    plain = function = random_graph(seed, rules, dtypes)
    function = opdef.parse(str(function)) if reparsed else function
    function = _scheduled(function, rng, kind) if forced and kind in ("llvm", "cuda") else function
    axes = [rng.choice([None, 0, -1]) if k else 0 for k in range(len(plain.params))]
    layouts = [rng.choice([*LAYOUTS.values()]) if strided else np.copy for _ in axes]
    say(f"{function}\n{slopes=}, {batched=} on {axes}, {strided=}")
    fn, spread = _with_slopes(function)
    if slopes:
        fused = opdef.jit(opdef.vmap(fn, (tuple(axes), 0, 0)) if batched else fn)
    else:
        module = opdef.vmap(opdef.build(function), axes) if batched else opdef.build(function)
    for n, m in [rng.choice(_MEDIUM)] if seed < QUICK else _sizes(plain, rng, kind):
        say(f"{n=}, {m=}")
        batch = rng.choice([1, 2, 3] if n * m < 1000 else [2]) if batched else 1
        drawn = [random_inputs(plain, seed + k, n, m, not slopes) for k in range(batch)]
        examples = [
            [x if a is not None else y for x, y, a in zip(xs, drawn[0], axes)] for xs in drawn
        ]
        like = [examples[0], in_numpy(plain, examples[0], _rounded)[1]] if slopes else [(), ()]
        lead = (batch,) * batched
        tangents, weights = (
            tuple(_direction(seed, x, lead) for x in xs if is_float(x.dtype)) for xs in like
        )
        inputs = [
            np.stack(xs, axis) if batched and axis is not None else xs[0]
            for *xs, axis in zip(*examples, axes)
        ]
        laid = tuple(lay(x) for lay, x in zip(layouts, inputs))
        try:
            found = run(fused, laid, tangents, weights) if slopes else (run(module, *laid), (), ())
        except opdef.UnsupportedError as error:
            if batched and "depends on data" in str(error):
                return
            raise
        for k, example in enumerate(examples):
            own = trees.map_leaves(
                lambda x, k=k: x[k] if batched else x, (*found, tangents, weights)
            )
            results, ahead, back, along, against = trees.map_leaves(np.asarray, own)
            check_values(plain, example, results)
            if slopes:
                along, ahead = spread(example, along), spread(results, ahead)
                check_slopes(plain, example, along, against, ahead, back)
        if not (slopes or batched):
            unfused = seed % 3 == 0 and not any(map(_sums_products, nodes(plain.body)))
            other = opdef.build(function, executor="debug") if unfused else module
            identical(_in_place(other, inputs, found[0]), found[0])


def check_labels(seed):
    """A scan by columns of labels, within a span of real dates, equals the one by their numbers."""
    rng, choice = np.random.default_rng(seed), random.Random(seed).choice
    n = choice([0, 1, 50, 3000])
    x = np.where(rng.random(n) < 0.01, rng.choice([np.nan, np.inf, 1e300], n), rng.random(n))
    codes = rng.integers(0, choice([2, 30, 2000]), (choice([1, 2]), n))
    makers = [
        lambda k: np.array([f"ü{j}" if j else None for j in k], object),
        lambda k: pd.Series(pd.Categorical.from_codes(k - 1, [f"c{j}" for j in range(2000)])),
        lambda k: pd.array([j + 2**60 if j else None for j in k.tolist()], "Int64"),
        lambda k: pl.Series([str(j) * (j % 9) if j % 9 else f"-{j}" for j in k], dtype=pl.String),
        lambda k: np.datetime64("2024-01-01") + k,
    ]
    name, seconds = choice([*_SCANS]), rng.integers(0, 90, n).cumsum()
    given = {"by": [choice(makers)(k) for k in codes]}
    plain = {"by": (codes * [[1], [2000]][: len(codes)]).sum(0)}
    if span := choice([0, 1, 45]):
        dates = (np.datetime64("2024-03-30T23:00:00") + seconds).astype(choice(["M8[s]", "M8[ns]"]))
        given |= {"times": dates, "window": np.timedelta64(span, "m")}
        plain |= {"times": seconds, "window": 60 * span}
    ufunc, op = _SCANS[name], opdef.get_op(name)
    x = np.minimum(x, 2) if name == "cumprod" else x
    (expected,) = scanned([x], lambda a, b: [ufunc(a[0], b[0])], [0], Loop(axis=0), **plain)
    np.testing.assert_allclose(op(x, 0, **given), expected, 1e-9, 1e-300)


def _in_place(module, inputs, like):
    """The results of `module`, each written over an input of its type if one is left."""
    inputs = to_device(tuple(x.copy() for x in inputs))
    spare = {(x.shape, x.dtype): x for x in inputs}
    out = (spare.pop((y.shape, y.dtype), to_device(junk(y.shape, y.dtype))) for y in like)
    return module(*inputs, out=tuple(out))


def _direction(seed, x, lead):
    real, imag = np.random.default_rng([seed, x.size]).uniform(-1, 1, (2, *lead, *x.shape))
    return np.asarray(real + 1j * imag if is_complex(x.dtype) else real, x.dtype)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=0, help="0 runs and prints one program")
    parser.add_argument("--seed", type=int, default=QUICK, help="the first")
    usual = [
        name for name in ("generic", "llvm", "emulator", WGPU) if not unavailable(TARGETS[name])
    ]
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=usual)
    options = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore", RuntimeWarning)
    seconds, programs, faults = dict.fromkeys(options.targets, 0.0), Counter(), 0
    for seed in count(options.seed):
        name, start = min(seconds, key=seconds.get), time.monotonic()
        print(f"--seed {seed} --targets {name}  # {sum(seconds.values()):.0f} s in", flush=True)
        try:
            with opdef.Target(TARGETS[name]) as target:
                check(seed, target, (lambda text: None) if options.minutes else print)
        except Exception:
            faults += 1
            traceback.print_exc(file=sys.stdout)
        seconds[name] += time.monotonic() - start
        programs[name] += 1
        if sum(seconds.values()) >= 60 * options.minutes:
            print(f"{faults} faults in these programs: {dict(programs)}")
            return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
