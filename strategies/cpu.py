"""Strategies for the key "cpu"."""

from functools import partial
from typing import Any

import topi
from strategies.dispatch import OpStrategy
from strategies.generic import ScanSpec, extents
from strategies.target import Target, may_run

_LONG = 1 << 12  # Tiles can pay for themselves in a row of at least this many steps.
_MANY = 8  # This many series fill a vector.


def scan_strategy(
    scan: ScanSpec, attrs: Any, input_types: Any, out_type: Any, target: Target
) -> OpStrategy:
    """The CPU strategy of `scan`. Its default, `NAME.cpu`, lets the back end pick by size.

    The other implementations fix the algorithm. `opdef.tune` tries them, and `op.using` forces one.
    """
    options = OpStrategy()
    if not may_run(target, "cpu"):
        return options
    options.add_implementation(scan.on(topi.cpu.scanop), name=f"{scan.name}.cpu")
    compute = scan.plainly_on(topi.cpu.scanop)
    for algorithm in ("sequential", "prefix", "tiled", "tree"):
        name, schedule = f"{scan.name}.{algorithm}", topi.cpu.Schedule(algorithm=algorithm)
        when = partial(_suits, scan, attrs, algorithm)
        options.add_implementation(compute, name, 5, when, schedule=schedule)
    return options


def _suits(scan: ScanSpec, attrs: Any, algorithm: str, data: Any) -> Any:
    """Whether `algorithm` can run the scan of a tensor of the type `data`, and may pay."""
    outer, length, inner = extents(data, attrs.axis)
    if algorithm == "sequential":
        return outer * inner >= _MANY
    if inner != 1 or (algorithm != "prefix" and length < _LONG):
        return False
    fold = scan.traced(attrs, data)
    return not fold.why_in_order and (algorithm == "tiled" or not fold.combine.products)
