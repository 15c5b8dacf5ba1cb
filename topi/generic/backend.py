"""Runs a kernel on whole NumPy arrays: all elements at once, or one step of a loop at a time.

A kernel's axes are (OUTER, LENGTH, INNER). Loops run along LENGTH; a series is one such line.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from topi.backend import Backend, Launch
from topi.ir import INT64, TRUE, Scalar, make, scalar, semantics
from topi.lowering import kernels
from topi.lowering.core_kernel import CoreKernel, Gate, Pass
from topi.lowering.kernels import AXES, OUTER, Kernel, RecurKernel, ScanKernel, Store, variables
from topi.util.interning import weak_cache

Values = dict[Scalar, Any]

_SERIES = kernels.extra_axis("series")


class GenericBackend(Backend):
    kind = "generic"
    unaligned = True

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        def run(*arrays: Any) -> None:
            for kernel, parameters, places, _ in launches:
                buffers = [
                    arrays[number].reshape(-1).view(np.uint8)[offset : offset + nbytes].view(dtype)
                    for (number, offset, nbytes), dtype in zip(places, kernel.operands)
                ]
                given = {kernels.parameter(k): np.int64(p) for k, p in enumerate(parameters)}
                with np.errstate(all="ignore"):
                    if isinstance(kernel, CoreKernel):
                        _run_series(kernel, parameters, buffers, given)
                    else:
                        _Run(kernel, parameters[:3], buffers, given).run()

        return run


def _run_series(
    kernel: CoreKernel, parameters: Sequence[int], operands: Sequence[Any], given: Values
) -> None:
    """Run a loop whose step is made of smaller kernels, running each for all the series at once."""
    outer, length, inner = parameters[:3]
    series = np.arange(outer * inner, dtype=INT64)

    def value(x: Scalar) -> int:
        return kernels.known_value(x, parameters) or 0

    sizes = (len(series) * value(n) for n in kernel.buffer_sizes)
    buffers = [*operands, *reversed(list(map(np.zeros, sizes, kernel.buffers)))]

    def loop(nest: CoreKernel, steps: int, known: Values) -> None:
        passes(nest.before, known)
        for t in range(steps):
            if not passes(nest.each, known | {nest.index[1]: np.full_like(known[_SERIES], t)}):
                break
        passes(nest.after, known)

    def passes(parts: Sequence[Pass], known: Values) -> bool:
        """Run `parts` for the series in `known`. Return False if all of them have finished."""
        for part in parts:
            nest, (rows, steps, columns) = part.kernel, map(value, part.extents)
            series = known[_SERIES]
            if isinstance(nest, Gate):
                (closed,) = _Run(nest, (), buffers, {}).evaluate([nest.closed], given | known)
                if closed.all():
                    return not nest.ends
                known = {x: each[~closed] for x, each in known.items()}
            elif isinstance(nest, CoreKernel):
                for at in np.ndindex(rows, columns):
                    own = zip(nest.index[::2], (np.full_like(series, i) for i in at))
                    loop(nest, steps, known | dict(own))
            elif rows and columns:
                values = {x: np.repeat(each, rows) for x, each in known.items()}
                values[OUTER] = np.tile(np.arange(rows, dtype=INT64), len(series))
                spread = {x: each[:, None, None] for x, each in values.items()}
                _Run(nest, (len(series) * rows, steps, columns), buffers, given | spread).run()
        return True

    first = {_SERIES: series, kernel.index[0]: series // inner, kernel.index[2]: series % inner}
    loop(_side_by_side(kernel), length, first)


@weak_cache
def _side_by_side(kernel: CoreKernel) -> CoreKernel:
    """Return `kernel` with offsets shifted to give each series its own part of each temporary."""
    firsts = [make("multiply", _SERIES, size) for size in kernel.buffer_sizes]
    return kernel.with_buffer_offsets(lambda k, offset: make("add", offset, firsts[k]))


class _Run:
    """Evaluates one kernel. Every value is an array that broadcasts to (OUTER, LENGTH, INNER)."""

    def __init__(
        self, kernel: Kernel, shape: Sequence[int], buffers: Sequence[Any], known: Values
    ) -> None:
        self.kernel, self.buffers, self.shape = kernel, buffers, tuple(shape)
        spanned = (shape[0], 1, shape[2]) if kernel.ends_early else shape
        positions = np.ix_(*(np.arange(n, dtype=np.int64) for n in spanned))
        self.rows: Values = dict(zip(AXES, positions)) | known
        self.values = dict(self.rows)

    def run(self) -> None:
        kernel = self.kernel
        if isinstance(kernel, kernels.CompactKernel):
            kernel = kernel.as_scan()
        if isinstance(kernel, RecurKernel) and kernel.finished is not None:
            finals = self.pending(kernel.final_stores, self.until_finished(kernel, kernel.finished))
        elif isinstance(kernel, ScanKernel | RecurKernel):
            state = variables("state", kernel.start)
            states = self.states(kernel)
            after = isinstance(kernel, ScanKernel) and not kernel.exclusive
            self.values.update(zip(state, (x[:, 1:] if after else x[:, :-1] for x in states)))
            self.rows.update(zip(state, (x[:, -1:] for x in states)))
            finals = self.pending(kernel.final_stores, self.rows)
        else:
            finals = []
        stores = self.pending(kernel.stores, self.values) if self.shape[1] else []
        for operand, offset, value in stores + finals:
            self.buffers[operand][offset] = value

    def until_finished(self, kernel: RecurKernel, finished: int) -> Values:
        """Loop until state number `finished` is true in all series. Return the variables."""
        names, state = variables("state", kernel.start), self.evaluate(kernel.start, self.rows)
        for t in range(self.shape[1]):
            if np.all(state[finished]):
                break
            known = self.rows | dict(zip(names, state)) | {kernels.LENGTH: np.int64(t)}
            state = self.evaluate(kernel.update, known)
        return self.rows | dict(zip(names, state))

    def states(self, kernel: ScanKernel | RecurKernel) -> list[Any]:
        """Run a loop. For each state, return its values before each element and after the last."""
        outer, length, inner = self.shape
        states = [np.empty((outer, length + 1, inner), x.dtype) for x in kernel.start]
        for history, start in zip(states, self.evaluate(kernel.start, self.rows)):
            history[:, :1] = start
        if length and isinstance(kernel, ScanKernel) and kernel.commutative:
            elements = self.evaluate(kernel.elements, self.values)
            for history, x, combine in zip(states, elements, kernel.combine):
                history[:, 1:] = x
                scanned = history if kernel.seeded else history[:, 1:]
                getattr(np, combine.op).accumulate(scanned, 1, history.dtype, scanned)
        elif length:
            self.walk(kernel.in_order() if isinstance(kernel, ScanKernel) else kernel, states)
        return states

    def walk(self, kernel: RecurKernel, states: list[Any]) -> None:
        """Fill in `states` step by step. Terms that do not need the state are computed first."""
        state = variables("state", kernel.start)
        labels = {x.var for x in state}
        moving = [x for x in scalar.walk(kernel.update) if x.args and x.free & labels]
        needed = {*kernel.update, *(arg for x in moving for arg in x.args)}
        fixed = [x for x in needed if not x.free & labels]
        columns = [np.broadcast_to(x, self.shape) for x in self.evaluate(fixed, self.values)]
        steps = [(x, self.function(x)) for x in moving]
        for t in range(self.shape[1]):
            values = {x: column[:, t] for x, column in zip((*fixed, *state), (*columns, *states))}
            for x, function in steps:
                values[x] = function(*[values[arg] for arg in x.args])
            for history, x in zip(states, kernel.update):
                history[:, t + 1] = values[x]

    def evaluate(self, roots: Iterable[Scalar], known: Values) -> list[Any]:
        roots, values = list(roots), dict(known)
        nodes = list(scalar.walk(roots))
        last_use = {arg: x for x in nodes for arg in x.args} | dict.fromkeys(roots)
        for x in nodes:
            if x.op != "var":
                values[x] = self.function(x)(*(values[arg] for arg in x.args))
            for arg in set(x.args):
                if last_use[arg] is x:
                    del values[arg]
        return [values[root] for root in roots]

    def function(self, x: Scalar) -> Callable[..., Any]:
        if x.op == "const":
            return lambda: x.value
        if x.op != "load":
            return semantics.function(x.op, x.args[-1].dtype, x.dtype)

        def load(offset: Any, guard: Any) -> Any:
            if x.args[1] is TRUE:
                return self.buffers[x.operand][offset]
            offset, guard = np.broadcast_arrays(offset, guard)
            result = np.zeros(offset.shape, x.dtype)
            result[guard] = self.buffers[x.operand][offset[guard]]
            return result

        return load

    def pending(self, stores: Sequence[Store], known: Values) -> list[tuple[int, Any, Any]]:
        """Each store's (operand, offsets, values), computed before a write can change an input."""
        parts, writes = iter(self.evaluate(kernels.roots_of(stores), known)), []
        for store in stores:
            offset, value, guard = np.broadcast_arrays(next(parts), next(parts), next(parts))
            chosen = ... if store.guard is TRUE else guard
            writes.append((store.operand, offset[chosen], value[chosen]))
        return writes
