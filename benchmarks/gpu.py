"""Times opdef on a GPU beside CuPy, CUB, PyTorch, JAX and a device copy.

Run it from a checkout, with `python -m benchmarks.gpu`. It prints a Markdown table. PyTorch and JAX
take part if they are installed and can use the GPU. A case that fails gets a row that says why.
"""

import argparse
import importlib
import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import numpy as np

import opdef
import topi
from benchmarks.harness import Work, duration

_ROUNDS = 7
_SAMPLE_SECONDS = 0.004
_MAX_REPEATS = 100  # More would fill the driver's queue, and make the host wait.


def _peer(name: str, reaches_gpu: Callable[[Any], bool]) -> Any:
    """The library `name`, or None if it cannot use the GPU."""
    try:
        library = importlib.import_module(name)
        return library if reaches_gpu(library) else None
    except (ImportError, RuntimeError):
        return None


torch = _peer("torch", lambda torch: torch.cuda.is_available())
jax = _peer("jax", lambda jax: jax.default_backend() == "gpu")

_spin = cupy.RawKernel(
    'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;) {} }',
    "spin",
)


class Case(NamedTuple):
    """`nbytes` is what must be read and written."""

    ours: Work
    expected: Work
    peers: Mapping[str, Work]
    nbytes: int


class Time(NamedTuple):
    """Seconds per call: on the device alone, and for a Python loop of calls."""

    device: float
    call: float


def _random(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> Any:
    x = cupy.random.default_rng(seed).random(shape, "float32")
    return x < 0.5 if dtype == "bool" else ((x - 0.5) * 8).astype(dtype)


def _scan(name: str, shape: tuple[int, ...], axis: int, dtype: str = "float32") -> Case:
    x = _random(shape, dtype)
    x = cupy.exp(x * 1e-5) if name == "cumprod" else x
    result = "int64" if dtype == "bool" else dtype
    op = getattr(opdef, name)
    flat = None if len(shape) == 1 else axis  # CuPy reaches CUB only with no axis.
    peers = {"CuPy": partial(getattr(cupy, name), x, flat, result)}
    if torch:
        tensor, dtype_ = torch.from_dlpack(x), getattr(torch, result)
        peers["PyTorch"] = partial(getattr(torch, name), tensor, axis, dtype=dtype_)
    if x.size >= 1 << 28 and name == "cumsum" and flat is None and dtype == result:
        peers["CUB"] = partial(cupy.cuda.cub.cub_scan, x.copy(), cupy.cuda.cub.CUPY_CUB_CUMSUM)
    exact = "float64" if x.dtype.kind == "f" else result
    nbytes = x.nbytes + x.size * np.dtype(result).itemsize
    return Case(lambda: op(x, axis), lambda: getattr(cupy, name)(x, flat, exact), peers, nbytes)


def _alone(ours: Any, *inputs: Any) -> Case:
    """A case whose peer is missing. It is checked against the CPU, and timed beside a copy."""

    def expected() -> Any:
        return cupy.asarray(ours(*[x.get() for x in inputs], target="llvm"))

    nbytes = sum(x.nbytes for x in inputs) + ours(*inputs).nbytes
    return Case(lambda: ours(*inputs), expected, {}, nbytes)


def _compose(early: Any, late: Any) -> Any:
    return early[0] * late[0], late[0] * early[1] + late[1]


def _decay(shape: tuple[int, ...], axis: int) -> Case:
    a, b = 0.9 + _random(shape) / 40, _random(shape, seed=1)
    ours = opdef.jit(lambda a, b: topi.scanop((a, b), _compose, (1, 0), axis)[1])
    if not jax:
        return _alone(ours, a, b)
    scan = jax.jit(lambda a, b: jax.lax.associative_scan(_compose, (a, b), axis=axis)[1])
    peer = partial(scan, jax.numpy.from_dlpack(a), jax.numpy.from_dlpack(b))
    return Case(lambda: ours(a, b), peer, {"JAX": peer}, 3 * a.nbytes)


def _clipped(shape: tuple[int, ...], axis: int) -> Case:
    def step(state: Any, x: Any, maximum: Any) -> Any:
        return (maximum(state + x, 0),) * 2

    def on_jax(x: Any) -> Any:
        x = jax.numpy.moveaxis(x, axis, 0)
        ys = jax.lax.scan(partial(step, maximum=jax.numpy.maximum), 0 * x[0], x, unroll=16)[1]
        return jax.numpy.moveaxis(ys, 0, axis)

    x = _random(shape)
    ours = opdef.jit(lambda x: topi.recur(partial(step, maximum=topi.maximum), 0, x, axis)[1])
    if not jax:
        return _alone(ours, x)
    peer = partial(jax.jit(on_jax), jax.numpy.from_dlpack(x))
    return Case(lambda: ours(x), peer, {"JAX": peer}, 2 * x.nbytes)


def _beside_torch(ours: Any, peer: Any, shape: tuple[int, ...], dtype: str = "float32") -> Case:
    """`ours` is traced, and `peer` is the same function of one tensor in PyTorch."""
    return _on_arrays(ours, peer, _random(shape, dtype))


def _on_arrays(ours: Any, peer: Any, *inputs: Any) -> Case:
    ours = opdef.jit(ours)
    if not torch:
        return _alone(ours, *inputs)
    tensors = [torch.from_dlpack(x) for x in inputs]
    wide = [x.double() if x.is_floating_point() else x for x in tensors]
    nbytes = sum(x.nbytes for x in inputs) + ours(*inputs).nbytes
    peers = {"PyTorch": lambda: peer(*tensors)}
    return Case(lambda: ours(*inputs), lambda: peer(*wide), peers, nbytes)


def _layer_norm(x: Any, scale: Any, shift: Any) -> Any:
    centred = x - topi.mean(x, -1, keepdims=True)
    variance = topi.mean(centred * centred, -1, keepdims=True)
    return centred / topi.sqrt(variance + 1e-5) * scale + shift


def _normalised(rows: int, width: int) -> Case:
    def peer(x: Any, scale: Any, shift: Any) -> Any:
        return torch.nn.functional.layer_norm(x, (width,), scale, shift)

    inputs = _random((rows, width)), _random((width,), seed=1), _random((width,), seed=2)
    return _on_arrays(_layer_norm, peer, *inputs)


def _dense(x: Any, w: Any) -> Any:
    k = topi.reduce_axis(x.shape[1])
    return topi.compute((x.shape[0], w.shape[0]), lambda i, j: topi.sum(x[i, k] * w[j, k], axis=k))


def _product(ours: Any, peer: Any, *shapes: tuple[int, ...]) -> Case:
    return _on_arrays(ours, peer, *(_random(x, seed=k) / 16 for k, x in enumerate(shapes)))


def _by_key(ours: Any, peer: Any, count: int, groups: int) -> Case:
    keys = cupy.random.default_rng(1).integers(0, groups, count)
    return _on_arrays(ours, peer, _random((count,)), keys)


def _grouped_cumsum(x: Any, keys: Any) -> Any:
    """A running total by key in PyTorch: sort, scan, take off each group's start, and unsort."""
    keys, order = torch.sort(keys, stable=True)
    values = x[order].double()
    totals = values.cumsum(0)
    before = (totals - values)[torch.searchsorted(keys, keys)]
    return torch.empty_like(x).scatter_(0, order, (totals - before).to(x.dtype))


def _gated_delta(both_passes: bool) -> Case:
    """It is checked against the plain loop in float64, for the first series of the batch."""
    from examples.gated_delta import gated_delta, gated_delta_loop, random_inputs

    def run(layer: Any, inputs: Any) -> Any:
        y = layer(*inputs)[1]
        return (torch.autograd.grad(y.square().sum(), inputs)[1] if both_passes else y)[:1]

    inputs = [x.cuda().requires_grad_(both_passes) for x in random_inputs(4, 2048, 16, 128)]
    first = [x[:1].double() for x in inputs]
    ours, nbytes = opdef.to_torch(gated_delta), (8 if both_passes else 4) * inputs[0].nbytes
    return Case(lambda: run(ours, inputs), lambda: run(gated_delta_loop, first), {}, nbytes)


_SHAPES = [
    *(((1 << k,), 0) for k in (20, 22, 24)),
    *(
        (shape, axis)
        for shape in [(1024, 1024), (4096, 4096), (16384, 16384), (1 << 18, 4), (4, 1 << 18)]
        for axis in (0, 1)
    ),
    *(((1 << 22, 3), axis) for axis in (0, 1)),
    *(((3, 1 << 22), axis) for axis in (0, 1)),
    *((((1 << 26) // n, n), 1) for n in (2, 8, 12, 32, 33, 100, 1000, 5000)),
    *(((n, (1 << 26) // n), 0) for n in (2, 16, 100, 1000)),
    *((shape, 1) for shape in [(8, 4096, 256), (1 << 16, 100, 3), (64, 1 << 14, 20)]),
]
_OTHERS: dict[str, tuple[Any, ...]] = {
    "sign": (lambda x: opdef.sign(x), lambda x: x.sign(), (1 << 26,)),
    "sign float16": (lambda x: opdef.sign(x), lambda x: x.sign(), (1 << 26,), "float16"),
    "transpose": (lambda x: x.T + 1, lambda x: (x.T + 1).contiguous(), (8192, 8192)),
    "x - x[0]": (lambda x: x - x[0], lambda x: x - x[0], (1 << 24, 3)),
    "concatenate": (
        lambda x: topi.concatenate((x, x), 1),
        lambda x: torch.cat((x, x), 1),
        (1 << 15, 1000),
    ),
    "cumsum(sign(x) * x)": (
        lambda x: topi.cumsum(topi.sign(x) * x),
        lambda x: torch.cumsum(x.sign() * x, 0),
        (1 << 26,),
    ),
    "running maximum": (
        lambda x: topi.scanop(x, topi.maximum, -math.inf, 1),
        lambda x: torch.cummax(x, 1).values,
        (4096, 4096),
    ),
    "logcumsumexp": (
        lambda x: topi.scanop(x, topi.logaddexp, -math.inf),
        lambda x: torch.logcumsumexp(x, 0),
        (1 << 26,),
    ),
    "sum": (lambda x: topi.sum(x), lambda x: x.sum(), (1 << 26,)),
    "sum, axis 0": (lambda x: topi.sum(x, 0), lambda x: x.sum(0), (8192, 8192)),
    "sum, axis 1": (lambda x: topi.sum(x, 1), lambda x: x.sum(1), (8192, 8192)),
    "sum of short rows": (lambda x: topi.sum(x, 1), lambda x: x.sum(1), (1 << 19, 100)),
    "softmax": (lambda x: opdef.softmax(x, -1), lambda x: x.softmax(-1), (8192, 4096)),
    "softmax of short rows": (
        lambda x: opdef.softmax(x, -1),
        lambda x: x.softmax(-1),
        (1 << 18, 100),
    ),
    "sort": (lambda x: opdef.sort(x), lambda x: x.sort(stable=True).values, (1 << 24,)),
    "sort of rows": (lambda x: opdef.sort(x), lambda x: x.sort(stable=True).values, (4096, 1000)),
    "top 5": (lambda x: opdef.topk(x, 5)[0], lambda x: x.topk(5).values, (64, 50_000)),
    "argmax": (lambda x: topi.argmax(x), lambda x: x.argmax(), (1 << 26,)),
    "nonzero, 50% set": (lambda x: opdef.nonzero(x), lambda x: x.nonzero(), (8192, 8192), "bool"),
    "x[x > 3.9]": (lambda x: topi.compact(x > 3.9, x), lambda x: x[x > 3.9], (1 << 26,)),
}
_PRODUCTS: dict[str, tuple[Any, ...]] = {
    "dense, 4096×4096×4096": (_dense, lambda x, w: x @ w.T, (4096, 4096), (4096, 4096)),
    "dense, 256×1024×1024": (_dense, lambda x, w: x @ w.T, (256, 1024), (1024, 1024)),
    "batched product, 2048×64×128×64": (
        lambda a, b: opdef.einsum("bik,bkj->bij", a, b),
        lambda a, b: a @ b,
        (2048, 64, 128),
        (2048, 128, 64),
    ),
    "conv2d, 32×64×56², 64 filters of 3×3": (
        lambda x, w: opdef.conv(x, w, padding=1),
        lambda x, w: torch.nn.functional.conv2d(x, w, padding=1),
        (32, 64, 56, 56),
        (64, 64, 3, 3),
    ),
    "(min, +) product, 512³": (
        lambda a, b: topi.min(a[:, None] + b.T, -1),
        lambda a, b: (a[:, None] + b.T).amin(-1),
        (512, 512),
        (512, 512),
    ),
}
_KEYED: dict[str, tuple[Any, ...]] = {
    "cumsum": (lambda x, keys: opdef.cumsum(x, by=keys), _grouped_cumsum),
    "sum": (
        lambda x, keys: opdef.sum(x, by=keys, num_groups=1000),
        lambda x, keys: x.new_zeros(1000).index_add_(0, keys, x),
    ),
}


def _cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    def spelled(shape: tuple[int, ...], axis: int | None = None) -> str:
        sizes = [f"2^{n.bit_length() - 1}" if n > 9999 and n.bit_count() == 1 else n for n in shape]
        return "×".join(map(str, sizes)) + f", axis {axis}" * (len(shape) > 1 and axis is not None)

    for dtype in ("float32", "int32", "float64", "int64", "float16", "int8", "bool"):
        yield f"cumsum {dtype}, 2^28", partial(_scan, "cumsum", (1 << 28,), 0, dtype)
    for shape, axis in _SHAPES:
        yield f"cumsum, {spelled(shape, axis)}", partial(_scan, "cumsum", shape, axis)
    for shape, axis in [((1 << 28,), 0), ((4096, 4096), 0), ((4096, 4096), 1)]:
        yield f"cumprod, {spelled(shape, axis)}", partial(_scan, "cumprod", shape, axis)
    for shape, axis in [((8, 4096, 256), 1), ((1 << 23,), 0)]:
        yield f"h = a·h + b, {spelled(shape, axis)}", partial(_decay, shape, axis)
    for shape, axis in [((8, 4096, 256), 1), ((1 << 16, 1024), 1)]:
        yield f"recur, {spelled(shape, axis)}", partial(_clipped, shape, axis)
    for name, parts in _OTHERS.items():
        yield f"{name}, {spelled(parts[2])}", partial(_beside_torch, *parts)
    yield "LayerNorm, 8192×4096", partial(_normalised, 8192, 4096)
    for name, parts in _PRODUCTS.items():
        yield name, partial(_product, *parts)
    for name, parts in _KEYED.items():
        yield f"{name} by 1,000 keys, 2^24", partial(_by_key, *parts, 1 << 24, 1000)
    for name in ("forward", "both passes") if torch else ():
        yield f"gated delta, 4×2048×16×128, {name}", partial(_gated_delta, name != "forward")


def _check(name: str, case: Case) -> None:
    got, expected = cupy.from_dlpack(case.ours()), cupy.from_dlpack(case.expected())
    assert got.shape == expected.shape, name
    if got.dtype.kind == "f":
        tolerance = max(2 * np.finfo(got.dtype).eps, 1e-4)
        assert cupy.isclose(got, expected.astype(got.dtype), tolerance, tolerance).all(), name
    else:
        assert (got == expected).all(), name


def _loop(work: Work, repeats: int) -> float:
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    if jax and isinstance(result, jax.Array):
        result.block_until_ready()
    cupy.cuda.runtime.deviceSynchronize()
    return (time.perf_counter() - start) / repeats


def _on_device(work: Work, repeats: int, call: float) -> float:
    """The stream is kept busy while the calls are queued, so that they then run back to back."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    _spin((1,), (1,), (int(3e9 * repeats * min(call, 2e-4)),))
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / 1e3 / repeats


def _interleaved(works: Mapping[str, Work]) -> dict[str, Time]:
    first = {name: min(_loop(work, 1), _loop(work, 1)) for name, work in works.items()}
    samples: dict[str, list[Time]] = {name: [] for name in works}
    for _ in range(_ROUNDS if max(first.values()) < 0.02 else 1):
        for name, work in works.items():
            repeats = min(math.ceil(_SAMPLE_SECONDS / first[name]), _MAX_REPEATS)
            call = _loop(work, repeats)
            # JAX has a stream of its own, which no event of ours can watch.
            device = call if name == "JAX" else _on_device(work, repeats, call)
            samples[name].append(Time(device, call))
    return {name: Time(*map(statistics.median, zip(*times))) for name, times in samples.items()}


def _row(name: str, case: Case) -> str:
    _check(name, case)
    source, copy = cupy.ones(case.nbytes // 2, "uint8"), cupy.empty(case.nbytes // 2, "uint8")
    times = _interleaved(
        {"opdef": case.ours, **case.peers, "copy": partial(cupy.copyto, copy, source)}
    )
    ours, floor = times.pop("opdef"), times.pop("copy")
    ratios = [min(column) / own for own, column in zip(ours, zip(*times.values()))]
    cells = [
        name,
        duration(ours.device),
        ", ".join(f"{peer} {duration(time.device)}" for peer, time in times.items()),
        f"{ours.device / floor.device:.2f}",
        *([f"{r:.2f}×" for r in ratios] or ["", ""]),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-k", default="", help="run only the cases that this pattern is found in")
    options = parser.parse_args()
    if torch:
        torch.backends.cudnn.allow_tf32 = False  # Both sides then multiply in float32.
    versions = ", ".join(f"{x.__name__} {x.__version__}" for x in (cupy, torch, jax) if x)
    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    print(f"{device}; {versions}\n")
    print("| Case | opdef | Peers | Time over copy | Ratio on the device | Ratio of calls |")
    print("|---|---|---|---|---|---|")
    failed = False
    for name, make in _cases():
        if not re.search(options.k, name):
            continue
        try:
            print(_row(name, make()), flush=True)
        except Exception as error:
            failed = True
            print(f"| {name} | failed | {error!r:.300} | | | |", flush=True)
        cupy.get_default_memory_pool().free_all_blocks()
        if torch:
            torch.cuda.empty_cache()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
