"""Strategies for the key "cpu"."""

from typing import Any

import topi
from strategies.dispatch import OpStrategy, StrategyFunction
from strategies.generic import ScanSpec
from strategies.target import Target, may_run


def scan_strategy(scan: ScanSpec) -> StrategyFunction:
    def strategy(attrs: Any, input_types: Any, out_type: Any, target: Target) -> OpStrategy:
        options = OpStrategy()
        if may_run(target, "cpu"):
            options.add_implementation(scan.on(topi.cpu.scanop), name=f"{scan.name}.cpu")
        return options

    return strategy
