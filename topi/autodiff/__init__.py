"""Reverse-mode differentiation of stages. A gradient is more stages, of the same few kinds.

`reverse` walks the graph, `loops` has the rules for scans, reductions and recurrences, `reads`
transposes index arithmetic, `scalars` differentiates formulas, and `marks` is what tracing leaves.
"""
