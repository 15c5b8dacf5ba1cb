"""Transforms of stages. A derivative or a batch is more stages, of the same few kinds.

`reverse` gives gradients, `forward` tangents, and `batching` one more axis. Each walks the graph
and has a table with a rule for each kind of stage. The longer rules are in the other modules.
"""
