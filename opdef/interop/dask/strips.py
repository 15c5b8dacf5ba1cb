"""Splits loops with keys or windows across Dask chunks. A strip is the blocks along the loop."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from opdef.interop.dask.loops import goes_in_order
from opdef.interop.dask.program import BlockProgram
from opdef.interop.dask.splitting import Access
from topi.computes.elementwise.maps import apply, broadcast_to
from topi.computes.loops.algebra import Binop
from topi.computes.loops.bodies import remade
from topi.computes.loops.carry import cast_each
from topi.computes.loops.times import is_within
from topi.computes.shapes.along import replaced
from topi.computes.shapes.views import without
from topi.ir import scalar, sizes
from topi.ir.dtypes import BOOL, INT64
from topi.ir.loops import Loop, Values
from topi.ir.scalar import ONE, TRUE, ZERO, Scalar, make
from topi.ir.semantics import convert
from topi.ir.tensor import Input, Tensor
from topi.ir.types import TensorType

Arrays = Sequence[Any]
Key = tuple[Any, ...]
_ALL = 2**62  # A count that leaves out no element.


class Strip(NamedTuple):
    """The Dask blocks in one line along the loop's axis, in the order the loop meets them."""

    indices: list[tuple[int, ...]]
    lengths: list[int]
    elements: list[list[Key]]
    start: list[Key]
    captured: list[Key]  # What the formulas read.
    result: tuple[int, ...]  # The index of a reduction's one block.


class Planner:
    """Makes the Dask tasks for a loop. A block of the layer `name` is a tuple of outputs.

    `length` is the length of the loop's window, if that is fixed.
    """

    def __init__(self, stage: Loop, access: Access, length: int, name: str, target: str) -> None:
        self._stage, self._name, self._length = stage, name, length
        self._inputs = [Input.of(0, TensorType((0,), BOOL)).output()]
        self._shape = tuple(sizes.size(f"chunk[{k}]") for k in range(len(access.shape)))
        self.captured = list(dict.fromkeys(x for x, _ in access.reads.values()))
        given = {
            x: self._input([sizes.size(f"{id_}.{k}") for k in range(x.ndim)], x)
            for id_, x in enumerate(self.captured)
        }

        def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
            return given[x.tensor].read(args, x.mode) if x.op == "read" else scalar.rebuild(x, args)

        formulas, count = scalar.rewrite(access.formulas, rule), len(stage.start)
        loop = stage.replace(shape=self._shape, update=formulas[:count], emit=formulas[count:])
        by_key = self._totals if stage.is_reduction else self._series
        results = by_key(loop) if stage.window is None else self._window(loop)

        def program(results: Sequence[Tensor]) -> Callable[..., Arrays]:
            return partial(BlockProgram(name.partition("-")[0], results, self._inputs, target), ())

        self._program = program(results)
        if stage.times is not None:
            self._in_reach = program([_in_reach(results[0].stage)])

    def _input(self, shape: Sequence[Any], like: Any) -> Tensor:
        self._inputs.append(Input.of(len(self._inputs), TensorType(shape, like.dtype)).output())
        return self._inputs[-1]

    def _tensors(self, shape: Sequence[Any], like: Sequence[Any]) -> tuple[Tensor, ...]:
        return tuple(self._input(shape, x) for x in like)

    def _window(self, loop: Loop) -> Sequence[Tensor]:
        start = self._tensors(without(self._shape, loop.axes), loop.start)
        elements = self._tensors(self._shape, loop.elements)
        if loop.times is None:
            return loop.replace(elements=elements, start=start, window=self._length).outputs
        *keys, window, times = self._tensors(self._shape, loop.modifiers)
        modifiers = {"keys": keys[0] if keys else None, "window": window, "times": times}
        return loop.replace(elements=elements, start=start, **modifiers).outputs

    def _totals(self, loop: Loop) -> Sequence[Tensor]:
        """Build one block's unrounded totals by key. A last component flags which have values."""
        like = [*loop.start, TRUE]
        start = self._tensors(replaced(self._shape, loop.axis, sizes.size("groups")), like)
        *elements, keys = self._tensors(self._shape, [*like, ZERO])
        return Binop.of(loop).optional().by_key(elements, start, loop.axis, keys)

    def _series(self, loop: Loop) -> Sequence[Tensor]:
        """Build the stages for one chunk of a loop that keeps a state for each key.

        They give the outputs, the states, and for each element how many later ones have its key.
        Earlier chunks hand on their states as flagged elements, which set a state and take no step.
        """
        combine, count, rest = loop.combine, len(loop.elements), without(self._shape, loop.axes)
        start = self._tensors(rest, loop.start)
        start += (broadcast_to(combine.seeded, rest),) if combine else ()
        *elements, keys = self._tensors(self._shape, [*loop.elements, *start, TRUE, ZERO])

        def step(state: Values, element: Values) -> tuple[Values, Values]:
            own, (*given, flag) = element[:count], element[count:]
            if combine:
                update = Binop.of(loop).optional().function(state, [*own, TRUE])
                emit: Values = cast_each(state if combine.exclusive else update, combine.dtypes)
            else:
                update, emit = loop.step(state, own)
            update = [make("where", flag, *pair) for pair in zip(given, update)]
            return update, [
                *(make("where", flag, scalar.const(0, x.dtype), x) for x in emit),
                *update,
            ]

        steps = remade(loop, step, True, start=start, elements=elements, keys=keys, combine=None)
        left = Binop.plain("add").loop(
            [broadcast_to(ONE, self._shape)],
            loop.axis,
            reverse=not loop.reverse,
            keys=keys,
            exclusive=True,
        )
        self._states = [x.dtype for x in start]
        return (*steps.outputs, left.output())

    def tasks(self, strip: Strip) -> dict[Key, Any]:
        """The tasks that give the blocks of `strip`."""
        stage, name, layer = self._stage, self._name, dict[Key, Any]()
        common = self._program, stage.axis
        if stage.combine and stage.is_reduction:
            total: Any = (partial(_flagged, stage.combine.seeded), strip.start)
            for at, elements in zip(strip.indices, strip.elements):
                block = (partial(_block_totals, self._program), strip.captured)
                if goes_in_order(stage):
                    layer[name, "so far", *at] = (*block, total, elements)
                else:
                    layer[name, "own", *at] = (*block, (_absent, strip.start), elements)
                    merged = partial(_merged, *common), strip.captured, total, (name, "own", *at)
                    layer[name, "so far", *at] = merged
                total = (name, "so far", *at)
            return layer | {(name, *strip.result): (partial(_rounded, stage.combine.dtypes), total)}
        table, starts = None, [0, *accumulate(strip.lengths)]
        for k, at in enumerate(strip.indices):
            if stage.times is not None:
                given = strip.captured, strip.start, [*[table] * (k > 0), strip.elements[k]]
                layer[name, *at] = (partial(_in_window, *common, stage.reverse, _ALL), *given)
                table = (name, "in reach", *at)
                layer[table] = (partial(_kept, self._in_reach, stage.axis, stage.reverse), *given)
            elif stage.keys is None:
                first = max(bisect_right(starts, starts[k] - self._length) - 1, 0)
                run = partial(_in_window, *common, stage.reverse, self._length)
                layer[name, *at] = (run, strip.captured, strip.start, strip.elements[first : k + 1])
            else:
                run = partial(_by_key, *common, stage.reverse, self._states)
                layer[name, *at] = (run, strip.captured, strip.start, table, strip.elements[k])
                layer[name, "table", *at] = (itemgetter(-1), (name, *at))
                table = (name, "table", *at)
        return layer


def _in_reach(loop: Any) -> Any:
    """Mask the elements of `loop`, whose window is in time, that a later block may still need."""
    options = {"keys": loop.keys, "reverse": not loop.reverse}
    last = Binop.plain("maximum").loop([loop.times], loop.axis, **options).output()
    return apply(is_within, [loop.times, last, loop.window])


def _kept(
    in_reach: Callable[..., Arrays],
    axis: int,
    reverse: bool,
    captured: Arrays,
    start: Arrays,
    blocks: Sequence[Arrays],
) -> list[Any]:
    """Join `blocks`, and keep the elements that `in_reach` says a later window may need."""
    elements = _after(blocks[:-1], blocks[-1], axis, reverse)
    (flags,) = in_reach(*captured, *start, *elements)
    needed = np.flatnonzero(flags.any(without(tuple(range(flags.ndim)), [axis])))
    return [x.take(needed, axis) for x in elements]


def _after(earlier: Sequence[Arrays], own: Arrays, axis: int, reverse: bool) -> list[Any]:
    """Concatenate each array of the block `own` after those of `earlier`, in the loop's order."""
    return [np.concatenate(pieces[:: -1 if reverse else 1], axis) for pieces in zip(*earlier, own)]


def _last(arrays: Arrays, count: int, axis: int, reverse: bool) -> tuple[Any, ...]:
    """Slice from each of `arrays` the `count` elements along `axis` that a loop meets last."""
    where = (*[slice(None)] * axis, slice(count) if reverse else slice(-count, None))
    return tuple(x[where] for x in arrays)


def _in_window(
    program: Callable[..., Arrays],
    axis: int,
    reverse: bool,
    length: int,
    captured: Arrays,
    start: Arrays,
    blocks: Sequence[Arrays],
) -> tuple[Any, ...]:
    *earlier, own = blocks
    earlier = [_last(block, length, axis, reverse) for block in earlier]
    results = program(*captured, *start, *_after(earlier, own, axis, reverse))
    return _last(results, own[0].shape[axis], axis, reverse)


def _by_key(
    program: Callable[..., Arrays],
    axis: int,
    reverse: bool,
    dtypes: Sequence[Any],
    captured: Arrays,
    start: Arrays,
    table: Arrays | None,
    block: Arrays,
) -> tuple[Any, ...]:
    """Run a block from `table`, each key's state so far. Return outputs, then the next table."""
    *values, keys = block
    blank = [np.broadcast_to(np.zeros((), dtype), keys.shape) for dtype in (*dtypes, BOOL)]
    elements = _after([table] if table else [], [*values, *blank, keys], axis, reverse)
    *results, left = program(*captured, *start, *elements)
    outputs, states = results[: -len(dtypes)], results[-len(dtypes) :]
    needed = np.flatnonzero((left == 0).any(without(tuple(range(keys.ndim)), [axis])))
    kept = [x.take(needed, axis) for x in (*elements[: len(values)], *states, elements[-1])]
    following = [*kept[:-1], np.ones(kept[-1].shape, BOOL), kept[-1]]
    return (*_last(outputs, keys.shape[axis], axis, reverse), following)


def _flagged(flag: bool, arrays: Arrays) -> list[Any]:
    return [*arrays, np.full(arrays[0].shape, flag)]


def _rounded(dtypes: Sequence[Any], totals: Arrays) -> tuple[Any, ...]:
    with np.errstate(over="ignore"):
        return tuple(map(convert, totals, dtypes))


def _absent(arrays: Arrays) -> list[Any]:
    return _flagged(False, arrays)


def _block_totals(
    program: Callable[..., Arrays], captured: Arrays, total: Arrays, block: Arrays
) -> Arrays:
    return program(*captured, *total, *_flagged(True, block[:-1]), block[-1])


def _merged(
    program: Callable[..., Arrays], axis: int, captured: Arrays, total: Arrays, own: Arrays
) -> Arrays:
    return program(*captured, *total, *own, np.indices(own[0].shape, INT64)[axis])
