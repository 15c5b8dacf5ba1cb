"""Strategies for the key "cpu"."""

from typing import Any

import topi
from strategies.dispatch import OpStrategy, StrategyFunction
from strategies.generic import ScanSpec
from strategies.target import Target


def scan_strategy(scan: ScanSpec) -> StrategyFunction:
    def strategy(attrs: Any, input_types: Any, out_type: Any, target: Target) -> OpStrategy:
        options = OpStrategy()
        options.add_implementation(scan.on(topi.cpu.scanop), name=f"{scan.name}.cpu")
        return options

    return strategy
