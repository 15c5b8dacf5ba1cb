"""Which implementation runs: targets, strategies and the dispatcher."""

from strategies.dispatch import Implementation, OpStrategy
from strategies.target import Target

__all__ = ["Implementation", "OpStrategy", "Target"]
