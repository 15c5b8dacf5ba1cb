"""Strategies for the key "cpu"."""

from typing import Any

import topi
from strategies.dispatch import OpStrategy, StrategyFunction
from strategies.generic import ScanSpec, extents
from strategies.target import Target, may_run

_LONG = 1 << 12  # Tiles can pay for themselves in a row of at least this many steps.
_MANY = 8  # This many series fill a vector.


def scan_strategy(scan: ScanSpec) -> StrategyFunction:
    """Make the CPU strategy of `scan`. Its default, `NAME.cpu`, lets the back end pick by size.

    The other implementations fix the algorithm. `opdef.tune` tries them, and `op.using` forces one.
    """

    def strategy(attrs: Any, input_types: Any, out_type: Any, target: Target) -> OpStrategy:
        options = OpStrategy()
        if not may_run(target, "cpu"):
            return options
        options.add_implementation(scan.on(topi.cpu.scanop), name=f"{scan.name}.cpu")
        compute = scan.plainly_on(topi.cpu.scanop)

        def series(data: Any) -> Any:
            outer, _, inner = extents(data, attrs.axis)
            return outer * inner >= _MANY

        def rows(data: Any) -> Any:
            if extents(data, attrs.axis)[2] != 1:
                return False
            fold = scan.traced(attrs, data)
            return not fold.why_in_order and not fold.combine.products

        def long_rows(data: Any) -> Any:
            _, length, inner = extents(data, attrs.axis)
            return inner == 1 and length >= _LONG and not scan.traced(attrs, data).why_in_order

        for algorithm, when in (
            ("sequential", series),
            ("prefix", rows),
            ("tiled", long_rows),
            ("tree", lambda data: long_rows(data) and rows(data)),
        ):
            name, schedule = f"{scan.name}.{algorithm}", topi.cpu.Schedule(algorithm=algorithm)
            options.add_implementation(compute, name, 5, when, schedule=schedule)
        return options

    return strategy
