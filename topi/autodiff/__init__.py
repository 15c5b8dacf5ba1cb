"""Transforms of stages. A derivative or a batch is more stages, of the same few kinds.

`reverse` walks the graph, `loops` has the rules for scans, reductions and recurrences, `reads`
transposes index arithmetic, `scalars` differentiates formulas, and `marks` is what tracing leaves.
`forward` gives tangents, and `batching` adds an axis.
"""
