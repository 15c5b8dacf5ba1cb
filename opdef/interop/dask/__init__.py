"""Calls on Dask arrays: traced once, split into a task per block, and left to Dask to run.

`splitting` decides which axes may be cut, and `blocks` rewrites the trace for one block, with the
help of `loops`, which hands on a carry. `tasks` makes the graph.
"""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array import core
from dask.tokenize import tokenize

from opdef import arrays as users
from opdef.interop.dask.splitting import Splitting
from opdef.interop.dask.tasks import Tasks, pickled
from opdef.runtime.executable import Executable
from strategies.target import backend_for
from topi.errors import ArgumentError, UnsupportedError, blaming
from topi.ir import graphs
from topi.util import trees


def call(executable: Executable, inputs: Sequence[Any], out: Any, target: Any) -> Any:
    """The results of `executable` as Dask arrays. Nothing is computed."""
    with blaming(executable.name):
        if da.Array is not core.Array:
            raise UnsupportedError(
                "Dask arrays cannot be split with array.query-planning on, as that mode "
                "has no public way to make an array from tasks; set it to False before "
                "dask.array is imported"
            )
        if out is not None:
            raise ArgumentError(
                "out= cannot be used with Dask arrays, whose results are lazy; "
                "write them with dask.array.store"
            )
        given = executable.bind(inputs, target)
        if not backend_for(given.target).on_host:
            raise ArgumentError(
                f"Dask arrays run in host memory, and the target {given.target} does not"
            )
        lazy, chosen = given.values, str(given.target)
        given.values = list(map(_stand_in, given.names, lazy))
        arrays = given.arrays()
        specialization, values = executable.specialization(given, arrays)
        specialization.check_numbers(lazy)

        numbered = graphs.Rewriter(sizes=dict(values))  # It puts in the number for each size.
        results = numbered(trees.leaves(specialization.result))
        known = (x if isinstance(x, da.Array) else array for x, array in zip(lazy, arrays))
        splitting = Splitting(results, dict(zip(numbered(specialization.inputs), known)))
        graph = pickled(results, list(splitting.sources))
        token = tokenize(graph, list(splitting.sources.values()), chosen)
        tasks = Tasks(splitting, executable.name, token, chosen)
        return trees.unflatten(trees.structure(specialization.result), tasks.arrays(results))


def _stand_in(name: str, value: Any) -> Any:
    """For a Dask array, a NumPy array of its shape and dtype that takes no memory."""
    if not isinstance(value, da.Array):
        return value
    if any(np.isnan(n) for n in value.shape):
        raise ArgumentError(
            f"{name}: expected known chunk sizes, got shape {value.shape}; "
            "call its compute_chunk_sizes() first"
        )
    dtype = users.host_array(value._meta, name).dtype
    return np.broadcast_to(np.zeros((), dtype), value.shape)
