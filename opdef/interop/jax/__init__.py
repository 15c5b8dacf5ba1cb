"""Operators and jitted functions as JAX functions."""

from collections.abc import Callable
from typing import Any

from opdef.api.jit import jit
from opdef.closures.reach import Reach, Uses
from opdef.interop import require
from opdef.transforms.deriving import as_callable, keeps_traces, name_of


def to_jax(fn: Any) -> Callable[..., Any]:
    """`fn` as a function of JAX arrays, which works under `jit`, `grad`, `jvp` and `vmap`.

    `fn` is an operator, a Python or jitted function, a `Function` or a module. The function takes
    the same inputs and attrs, and gives an array or a tuple as `fn` does.
    """
    require("jax", "to_jax needs JAX")
    import jax

    from opdef.interop.jax.primitive import function_of

    fn = as_callable(fn, "to_jax")
    start = function_of(fn if keeps_traces(fn) else jit(fn))
    closes_over = bool(Reach([fn], Uses()).slots)

    def function(*args: Any, **named: Any) -> Any:
        result = start(*args, **named)
        # JAX may run the kernels later, when the caller has changed what `fn` closes over.
        return jax.block_until_ready(result) if closes_over else result

    function.__name__ = function.__qualname__ = name_of(fn)
    function.__doc__ = fn.__doc__
    return function
