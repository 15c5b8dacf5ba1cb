"""Runs each family of GPU kernels once, and compares its result with NumPy's.

It needs only CuPy or wgpu, and its inputs are small enough for compute-sanitizer and the emulator.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import opdef
import topi
from opdef.arrays import to_host
from strategies.target import backend_for


class Case(NamedTuple):
    """Two functions of one float32 array of this `shape`, whose values are small whole numbers."""

    ours: Callable[[Any], Any]
    expected: Callable[[Any], Any]
    shape: tuple[int, ...]


def _clipped_sums(x: Any) -> Any:
    sums = x.cumsum(1)
    return sums - np.minimum(np.minimum.accumulate(sums, 1), 0)


def _recur(x: Any) -> Any:
    return topi.recur(lambda state, v: (topi.maximum(state + v, 0),) * 2, 0, x, axis=1)[1]


def _outer_products(x: Any) -> Any:
    def step(state: Any, v: Any) -> Any:
        state = state + v[:, None] * v
        return state, state @ v

    return topi.recur(step, topi.full((40, 40), 0, x.dtype), x, axis=0, loop_ndim=1)[1]


def _running_outer_products(x: Any) -> Any:
    return np.einsum("tij,tj->ti", (x[:, :, None] * x[:, None]).cumsum(0), x)


def _overflowing_gates(x: Any) -> Any:
    return opdef.linear_recurrence(x * 0 + 1e10, x * 0)


CASES = {
    "map": Case(lambda x: x.T * 2, lambda x: x.T * 2, (37, 101)),
    "scan of short rows": Case(lambda x: topi.cumsum(x, 1), lambda x: x.cumsum(1), (99, 100)),
    "scan of one long row": Case(lambda x: topi.cumsum(x), np.cumsum, (100_001,)),
    "scan of columns": Case(lambda x: topi.cumsum(x, 0), lambda x: x.cumsum(0), (3001, 20)),
    "scan that is redone": Case(_overflowing_gates, np.zeros_like, (9001,)),
    "recurrence": Case(_recur, _clipped_sums, (70, 100)),
    "tensor state": Case(_outer_products, _running_outer_products, (9, 40)),
    "reduction": Case(lambda x: topi.sum(x), np.sum, (100_001,)),
    "compaction": Case(lambda x: topi.compact(x > 0, x), lambda x: x[x > 0], (30_001,)),
    "sort": Case(lambda x: opdef.sort(x), np.sort, (5001,)),
    "matmul": Case(lambda x: opdef.matmul(x, x), lambda x: x @ x, (33, 33)),
}


def _check(case: Case, target: opdef.Target) -> None:
    x = np.random.default_rng(0).integers(-4, 5, case.shape).astype("float32")
    result = opdef.jit(case.ours)(opdef.to_device(x, target), target=target)
    np.testing.assert_array_equal(to_host(result), case.expected(x), strict=True)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_smoke", description=__doc__)
    parser.add_argument("--target", default="cuda", type=opdef.Target)
    options = parser.parse_args(arguments)
    try:
        backend_for(options.target).require()
    except opdef.DispatchError as error:
        print(error)
        return 1
    failed = False
    for name, case in CASES.items():
        try:
            _check(case, options.target)
            print(f"{name}: ok", flush=True)
        except Exception as error:
            failed = True
            print(f"{name}: FAILED: {type(error).__name__}: {error}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
