"""`build`: makes a graph callable on arrays."""

from opdef.api.module import Module
from opdef.graph.expr import Function
from strategies import Target
from strategies.target import current, parsed
from topi.errors import ArgumentError, short_traceback


@short_traceback
def build(
    function: Function, target: Target | str | None = None, executor: str = "graph"
) -> Module:
    """Infer the types of `function`, and make it callable on arrays.

    With no `target`, it is that of the enclosing `with Target(...)`, or else each call's arrays
    decide. The "graph" executor fuses operators and folds constants. The "debug" executor runs one
    operator at a time.
    """
    if not isinstance(function, Function):
        raise ArgumentError(f"build: expected an opdef.Function, got {function!r}")
    if executor not in ("graph", "debug"):
        raise ArgumentError(f"build: executor: expected 'graph' or 'debug', got {executor!r}")
    chosen = current.get() if target is None else parsed(target)
    return Module(function, chosen, fused=executor == "graph")
