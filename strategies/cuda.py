"""Strategies for the keys "cuda" and "gpu"."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import topi
from strategies.dispatch import OpStrategy, StrategyFunction
from strategies.generic import ScanSpec, extents
from strategies.target import Target, may_run
from topi.ir import TensorType
from topi.ir.dtypes import BOOL, doubled, is_float

_ADDITIONS = (topi.add, np.add, operator.add)
_WARP = 32


def scan_strategy(scan: ScanSpec) -> StrategyFunction:
    """Make the GPU strategy of `scan`. Its default, `NAME.cuda`, lets the back end pick by size."""

    def strategy(attrs: Any, input_types: Any, out_type: Any, target: Target) -> OpStrategy:
        # Vulkan, Metal and ROCm have the key "gpu" too, and so the same default name.
        options, is_cuda = OpStrategy(), may_run(target, "cuda")
        default = scan.on(topi.cuda.scanop if is_cuda else topi.scanop)
        options.add_implementation(default, name=f"{scan.name}.cuda")
        if not is_cuda:
            return options
        if {"cub", "thrust"} & set(target.libs) and _cub_covers(scan, attrs, *input_types):
            options.add_implementation(_on_cub(scan), name=f"{scan.name}.cub", plevel=15)
        compute = scan.plainly_on(topi.cuda.scanop)

        def series(data: Any) -> Any:
            outer, _, inner = extents(data, attrs.axis)
            return outer * inner >= _WARP

        def long_series(data: Any) -> Any:
            _, length, _ = extents(data, attrs.axis)
            return length > _WARP and not scan.traced(attrs, data).why_in_order

        # These implementations hold the algorithm fixed, for `opdef.tune` and `op.using`.
        for name, algorithm, when in (
            ("serial", "serial", series),
            ("lookback", "scan", long_series),
        ):
            schedule = topi.cuda.Schedule(algorithm=algorithm)
            options.add_implementation(compute, f"{scan.name}.{name}", 5, when, schedule=schedule)
        return options

    return strategy


def _cub_covers(scan: ScanSpec, attrs: Any, data: TensorType) -> bool:
    """Whether CUB, through CuPy, can run this scan: an inclusive, forward sum of a whole array."""
    return (
        any(scan.binop is addition for addition in _ADDITIONS)
        and (attrs.axis is None or data.ndim == 1)
        and not (attrs.exclusive or attrs.reverse or attrs.include_initial)
        and scan.dtype(attrs, data) != BOOL
        and not scan.is_checked(attrs, data)
    )


def _on_cub(scan: ScanSpec) -> Callable[[Any, Any], Any]:
    def compute(attrs: Any, data: Any) -> Any:
        elements = topi.cast(topi.reshape(data, data.size), scan.dtype(attrs, data))
        # CUB carries the dtype that it is given, and a float sum must carry float64.
        dtype = elements.dtype
        wide = topi.cast(elements, doubled(dtype)) if is_float(dtype) else elements
        return topi.cast(topi.extern(_library_cumsum, [wide], wide.type), dtype)

    return compute


def _library_cumsum(data: Any, out: Any) -> None:
    data.cumsum(dtype=out.dtype, out=out)
