"""An axis of a matrix state that the step never mixes, cut into blocks that are separate series.

More series occupy more threads, and a block of the state fits a nearer cache. The axis is called
the columns. Each sum still takes the same terms in the same order.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from topi.autodiff.chunks.hoisting import dependents
from topi.computes.elementwise.maps import mapped
from topi.computes.loops.bodies import remade
from topi.computes.shapes import expand_dims, moveaxis, replaced, without
from topi.ir import Map, Tensor, TensorType, at_most, graphs, holds, ranges, scalar, sizes, trace
from topi.ir.loops import Loop, Placeholder, Tensors, placeholders
from topi.ir.stages import Alias, Override
from topi.lowering.abilities import for_step
from topi.lowering.reuse import is_product
from topi.lowering.schedule import Inapplicable
from topi.util.interning import postorder

_WIDTH = 64  # The columns of a block.
_SHORTEST = 64  # The fewest steps that repay the copying of the state.
_CACHED = 1 << 15  # The bytes of a state that a CPU's first-level cache holds.
_GPU_SERIES = 128  # More series than this fill a GPU.
_MAX_STAGES = 200  # In a step. Following the columns takes a nested call for each stage.

Cut = tuple[Tensor, int | None]  # A tensor, and its axis of columns if it has one.


def in_blocks(stage: Loop, for_gradient: bool = False) -> Tensors | None:
    """The outputs of `stage`, from blocks of an axis that its step never mixes, if that pays.

    `for_gradient` it pays only for a single series on a CPU, since blocks then share more work.
    """
    matrices = [k for k, x in enumerate(stage.update) if not stage.on_scalars and x.ndim > 1]
    record, series = trace.current(), sizes.product(stage.final_shape)
    if len(matrices) != 1 or stage.height > 1 or len(stage.body) > _MAX_STAGES or stage.chunked:
        return None
    state = stage.update[matrices[0]]
    wide = [k for k, n in enumerate(state.shape) if at_most(2 * _WIDTH, n)]
    # An alias may mark a registered gradient, which a block of it would lose.
    if not wide or (for_gradient and any(isinstance(x, Alias) for x in stage.body)):
        return None
    if record.on_gpu:  # Its kernels spread a step with no matrix product over blocks by themselves.
        has_product = not for_gradient and any(map(is_product, stage.body))
        pays = has_product and at_most(series, _GPU_SERIES)
    else:  # What is emitted is copied.
        light = not for_gradient and all(y.ndim < 2 for y in stage.emit)
        large = light and at_most(_CACHED + 1, state.size * state.dtype.itemsize)
        pays = at_most(_SHORTEST, stage.shape[stage.axis]) and (large or at_most(series, 1))
    for axis in reversed(wide) if pays else ():
        with suppress(Inapplicable):
            if holds(state.shape[axis] % _WIDTH, "==", 0):
                blocks = _Blocks(for_step(stage), matrices[0], axis)
                record.note(f"it runs in blocks of {_WIDTH} along axis {axis} of its state")
                return blocks.outputs()
    return None


class _Blocks:
    """The step of `stage` on `_WIDTH` places of an `axis` of the state number `matrix`.

    It raises `Inapplicable` if the step mixes that axis, or if every block would repeat much work.
    """

    def __init__(self, stage: Loop, matrix: int, axis: int) -> None:
        self.stage, self.length = stage, stage.update[matrix].shape[axis]
        self.axes = [axis if k == matrix else None for k in range(len(stage.start))]
        self.moving = dependents([*stage.update, *stage.emit], [stage.parameters[matrix]])
        self.given: dict[Tensor, tuple[int, int]] = {}  # A block -> its parameter and its axis.
        self.block = cache(self._block)
        self.update = [self.block(y, k) for y, k in zip(stage.update, self.axes)]
        self.emit = list(map(self._along_any_axis, stage.emit))
        stages = set(graphs.walk([*self.update, *(y for y, _ in self.emit)]))
        work = {x: sizes.product(x.shape) for x in stages if isinstance(x, Map | Loop)}
        repeated = sizes.total(n for x, n in work.items() if x in stage.body)
        if not at_most(3 * repeated, sizes.total(work.values())):
            raise Inapplicable

    def _along_any_axis(self, y: Tensor) -> Cut:
        for k in (None, *range(y.ndim)):
            with suppress(Inapplicable):
                return self.block(y, k), k
        raise Inapplicable

    def _block(self, x: Tensor, k: int | None) -> Tensor:
        """One block of axis `k` of `x`, or all of `x`, computed from that block of the state."""
        own = x.stage
        if k is None and own not in self.moving:
            return x
        if k is None or not sizes.same(x.shape[k], self.length):
            raise Inapplicable
        shape = replaced(x.shape, k, _WIDTH)
        if isinstance(own, Placeholder) and self.axes[own.number :][:1] in ([], [k]):
            (part,) = placeholders([TensorType(shape, x.dtype)], (own, k))
            self.given[part] = own.number, k
            return part
        if isinstance(own, Map):
            j = scalar.of_size(ranges.indices(x.shape)[k])
            at: Any = {
                r: next((a for a, i in enumerate(r.args) if i is j), None) for r in own.reads
            }
            rest = postorder([own.body], lambda y: without(y.args, [at.get(y, -1)]))
            if not any(y.op == "size" and j.free <= y.free for y in rest):
                cut = {r: self.block(r.tensor, a) for r, a in at.items()}
                body = scalar.rewrite([own.body], read=lambda r, args: cut[r].read(args, r.mode))
                return Map.of(shape, *body).output()
        if isinstance(own, Loop) and own.kind == "reduce" and not own.reads:
            a = without(tuple(range(len(own.shape))), own.axes)[k]
            return own.replace(
                shape=replaced(own.shape, a, _WIDTH),
                start=tuple(self.block(y, k) for y in own.start),
                elements=tuple(self.block(y, a) for y in own.elements),
            ).output(x.slot)
        raise Inapplicable

    def outputs(self) -> Tensors:
        """The outputs of the original loop, from one whose last loop axis counts the blocks."""
        stage, count, ndim = self.stage, len(self.axes), len(self.stage.shape)
        states = {number: part for part, (number, _) in self.given.items() if number < count}
        names = [states.get(k, x) for k, x in enumerate(stage.parameters)]
        captured = (expand_dims(x, [*range(ndim)]) for x in stage.captured)
        whole = [*stage.start, *stage.elements, *captured]
        cuts = {part: (whole[n], k) for part, (n, k) in self.given.items() if n >= count}

        def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
            own = len(stage.elements)
            values = zip([*names, *cuts], [*state, *element[:own], *stage.captured, *element[own:]])
            found = graphs.substitute([*self.update, *(y for y, _ in self.emit)], dict(values))
            return found[:count], found[count:]

        start = [self._split(ndim - 1, *x) for x in zip(stage.start, self.axes)]
        elements = [self._split(ndim, x, None) for x in stage.elements]
        elements += [self._split(ndim, x, k) for x, k in cuts.values()]
        shape = (*stage.shape, self.length // _WIDTH)
        outputs = remade(stage, step, shape=shape, start=start, elements=elements).outputs
        axes = [*((ndim, k) for _, k in self.emit), *((ndim - 1, k) for k in self.axes)]
        return [self._joined(lead, y, k) for y, (lead, k) in zip(outputs, axes)]

    def _split(self, lead: int, x: Tensor, k: int | None) -> Tensor:
        """Give `x` an axis of blocks after its `lead` loop axes, by cutting its core axis `k`."""
        if k is None:
            return expand_dims(x, lead)
        j = lead + k
        shape = replaced(x.shape, j, self.length // _WIDTH, _WIDTH)
        parts = mapped(shape, lambda at: x.at((*at[:j], at[j] * _WIDTH + at[j + 1], *at[j + 2 :])))
        return moveaxis(parts, j, lead)

    def _joined(self, lead: int, x: Tensor, k: int | None) -> Any:
        """Undo `_split`, which is therefore its gradient."""
        if k is None:
            return moveaxis(x, lead, 0)[0, ...]
        parts, j = moveaxis(x, lead, lead + k), lead + k
        shape = replaced(replaced(x.shape, lead), j, self.length)
        whole = mapped(shape, lambda at: parts.at(replaced(at, j, at[j] // _WIDTH, at[j] % _WIDTH)))
        return Override.of(lambda _, __, g: [self._split(lead, g[0], k)], (x,), (whole,)).output()
