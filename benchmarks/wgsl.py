"""Times kernels on `vulkan` or `metal`, beside a copy on the same device."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import opdef
import topi
from strategies.target import backend_for

_CALLS = 10

CASES: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "copy": (lambda x: x, (1 << 24,)),
    "sigmoid": (lambda x: opdef.sigmoid(x), (1 << 24,)),
    "sum": (lambda x: topi.sum(x), (1 << 24,)),
    "cumsum": (lambda x: topi.cumsum(x), (1 << 24,)),
    "cumsum of rows": (lambda x: topi.cumsum(x, 1), (1 << 14, 1 << 10)),
    "cumsum of columns": (lambda x: topi.cumsum(x, 0), (1 << 14, 1 << 10)),
    "cumprod": (lambda x: topi.cumprod(x), (1 << 24,)),
    "linear_recurrence": (lambda x: opdef.linear_recurrence(x, x), (1 << 24,)),
}


def seconds(fn: Callable[[Any], Any], shape: tuple[int, ...], target: opdef.Target) -> float:
    """The mean of several calls that are queued together, after one that compiles."""
    x = opdef.to_device(np.random.default_rng(0).random(shape, "float32"), target)
    jitted, wait = opdef.jit(fn), backend_for(target).synchronize
    out = jitted(x)
    wait()
    start = time.perf_counter()
    for _ in range(_CALLS):
        jitted(x, out=out)
    wait()
    return (time.perf_counter() - start) / _CALLS


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wgsl", description=__doc__)
    parser.add_argument("target", choices=["vulkan", "metal"])
    parser.add_argument("--name", action="store_true", help="only say which device it is")
    options = parser.parse_args(arguments)
    target = opdef.Target(options.target)
    device = backend_for(target).device
    print(f"{device.name}: {device.limits}")
    if device.is_cpu:
        print("This driver runs on the CPU, so its times would say nothing of a GPU.")
    elif not options.name:
        print("\n| float32 | Shape | ms |\n|---|---|---|")
        for name, (fn, shape) in CASES.items():
            print(f"| {name} | {shape} | {1e3 * seconds(fn, shape, target):.3f} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
