"""Strategies for the keys "cuda" and "gpu"."""

import operator
from functools import partial
from typing import Any

import numpy as np

import topi
from strategies.dispatch import OpStrategy
from strategies.generic import ScanSpec, extents
from strategies.target import Target, may_run
from topi.ir import TensorType
from topi.ir.dtypes import BOOL, doubled, is_float

_ADDITIONS = (topi.add, np.add, operator.add)
_WARP = 32


def scan_strategy(
    scan: ScanSpec, attrs: Any, input_types: Any, out_type: Any, target: Target
) -> OpStrategy:
    """The GPU strategy of `scan`. Its default, `NAME.cuda`, lets the back end pick by size."""
    # Vulkan, Metal and ROCm have the key "gpu" too, and so the same default name.
    options, is_cuda = OpStrategy(), may_run(target, "cuda")
    default = scan.on(topi.cuda.scanop if is_cuda else topi.scanop)
    options.add_implementation(default, name=f"{scan.name}.cuda")
    if not is_cuda:
        return options
    if {"cub", "thrust"} & set(target.libs) and _cub_covers(scan, attrs, *input_types):
        options.add_implementation(partial(_on_cub, scan), name=f"{scan.name}.cub", plevel=15)
    compute = scan.plainly_on(topi.cuda.scanop)

    def suits(algorithm: str, data: Any) -> Any:
        outer, length, inner = extents(data, attrs.axis)
        if algorithm == "serial":
            return outer * inner >= _WARP
        return length > _WARP and not scan.traced(attrs, data).why_in_order

    # These implementations hold the algorithm fixed, for `opdef.tune` and `op.using`.
    for name, algorithm in (("serial", "serial"), ("lookback", "scan")):
        when, schedule = partial(suits, algorithm), topi.cuda.Schedule(algorithm=algorithm)
        options.add_implementation(compute, f"{scan.name}.{name}", 5, when, schedule=schedule)
    return options


def _cub_covers(scan: ScanSpec, attrs: Any, data: TensorType) -> bool:
    """Whether CUB, through CuPy, can run this scan: an inclusive, forward sum of a whole array."""
    return (
        any(scan.binop is addition for addition in _ADDITIONS)
        and (attrs.axis is None or data.ndim == 1)
        and not (attrs.exclusive or attrs.reverse or attrs.include_initial)
        and scan.dtype(attrs, data) != BOOL
        and not scan.is_checked(attrs, data)
    )


def _on_cub(scan: ScanSpec, attrs: Any, data: Any) -> Any:
    elements = topi.cast(topi.reshape(data, data.size), scan.dtype(attrs, data))
    # CUB carries the dtype that it is given, and a float sum must carry float64.
    dtype = elements.dtype
    wide = topi.cast(elements, doubled(dtype)) if is_float(dtype) else elements
    return topi.cast(topi.extern(_library_cumsum, [wide], wide.type), dtype)


def _library_cumsum(data: Any, out: Any) -> None:
    data.cumsum(dtype=out.dtype, out=out)
