"""The gradient of a loop with a large state, which keeps one state in sixteen.

The steps are cut into chunks. One loop emits the state before each chunk. A second takes the chunks
last to first: it runs each again from its checkpoint, into scratch memory, and then walks it
backwards. Both are loops with a loop for a step, so they run and differentiate as any other does.
"""

from collections.abc import Sequence

from topi.autodiff.steps import BackwardStep, parts
from topi.autodiff.sweep import Sweep, Terms
from topi.computes.elementwise import broadcast_to, mapped, maths, zeros
from topi.computes.loops import make_loop, reduction
from topi.computes.shapes.views import expand_dims, squeeze, without
from topi.ir import Dim, Loop, Map, Shape, Tensor, Tensors, ranges, scalar, sizes

CHUNK = 16  # The most steps between checkpoints, and the most series in a group.


class Chunks:
    """Reshapes a loop's tensors into chunks, by splitting an axis into (chunk, place in chunk).

    It splits the axis that the loop walks, in walking order, and any axis `grouped` of independent
    series, dealt so that neighbours stay neighbours. The last chunk is padded. With no `size`,
    chunks are as even as may be, and have at most `CHUNK` places.
    """

    keys: Tensor | None = None  # The key of each chunk, if the loop has keys.

    def __init__(self, stage: Loop, grouped: int | None, size: int = 0) -> None:
        self.stage, self.axis, self.ndim = stage, stage.axis, len(stage.shape)
        self.axes = [k for k in (grouped, stage.axis) if k is not None]
        self.time = self.axis, self.ndim + len(self.axes) - 1  # The walked axis, once it is split.
        most = size or CHUNK
        counts = {k: sizes.floordiv(stage.shape[k] + most - 1, most) for k in self.axes}
        self.outer = tuple(counts.get(k, n) for k, n in enumerate(stage.shape))
        lasts = {k: ranges.maximum(stage.shape[k] - 1, 0) for k in self.axes}
        self.inner = tuple(size or 1 + sizes.floordiv(n, self._count(k)) for k, n in lasts.items())

    def _count(self, k: int) -> Dim:
        return ranges.maximum(self.outer[k], 1)

    def _position(self, k: int, at: Shape) -> Dim:
        """Map the split position `at` to its position on axis `k`. Padding lies past the end."""
        within = at[self.ndim + self.axes.index(k)]
        return at[k] * self.inner[-1] + within if k == self.axis else within * self.outer[k] + at[k]

    def _walked(self, k: int, position: Dim) -> Dim:
        flips = k == self.axis and self.stage.reverse
        return self.stage.shape[k] - 1 - position if flips else position

    def split(self, x: Tensor) -> Tensor:
        """Cut `x` into chunks, shaped (*outer, *inner, ...). Its last element is the padding."""
        thin = [sizes.same(n, 1) for n in x.shape[: self.ndim]]
        outer = [1 if one else n for one, n in zip(thin, self.outer)]
        inner = [1 if thin[k] else n for k, n in zip(self.axes, self.inner)]

        def element(at: Shape) -> scalar.Scalar:
            loop = [0 if one else i for one, i in zip(thin, at)]
            for k in (k for k in self.axes if not thin[k]):
                last = self.stage.shape[k] - 1
                loop[k] = self._walked(k, ranges.minimum(self._position(k, at), last))
            return x.at((*loop, *at[self.ndim + len(inner) :]))

        return mapped((*outer, *inner, *x.shape[self.ndim :]), element)

    def joined(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """Merge the chunks of `x` back on `axes`. Its other within-chunk axes have length 1."""
        shape = [self.stage.shape[k] if k in axes else n for k, n in enumerate(self.outer)]
        shape[self.axis] = shape[self.axis] if self.axis in axes else 1

        def element(at: Shape) -> scalar.Scalar:
            loop, inner = list(at[: self.ndim]), []
            for k in self.axes:
                position = self._walked(k, at[k])
                unit = self.inner[-1] if k == self.axis else self._count(k)
                high = sizes.floordiv(position, unit)
                pair = (high, position - high * unit)[:: 1 if k == self.axis else -1]
                loop[k], within = pair if k in axes else (at[k], 0)
                inner.append(within)
            return x.at((*loop, *inner, *at[self.ndim :]))

        return mapped((*shape, *x.shape[self.ndim + len(self.axes) :]), element)

    def split_state(self, x: Tensor) -> Tensor:
        """`split`, for a tensor without the loop's own axis. Each series gets its own copy."""
        whole = self.split(expand_dims(x, self.axis))
        key = tuple(0 if k in self.time else slice(None) for k in range(whole.ndim))
        shape = (*without(self.outer, [self.axis]), *self.inner[:-1], *x.shape[self.ndim - 1 :])
        return broadcast_to(whole[key], shape)

    def real(self, axes: Sequence[int], spare: int = 0) -> Tensor:
        """Return a mask of chunk positions, false in padding and the last `spare` on `axes`."""
        outer = [n if k in axes else 1 for k, n in enumerate(self.outer)]
        inner = [n if k in axes else 1 for k, n in zip(self.axes, self.inner)]
        at, lengths = ranges.indices((*outer, *inner)), self.stage.shape
        tests = (scalar.at_least_zero(lengths[k] - 1 - spare - self._position(k, at)) for k in axes)
        return Map.of((*outer, *inner), scalar.all_of(tests)).output()


def _grouped_axis(stage: Loop, varying: Sequence[Tensor]) -> int | None:
    """Return a loop axis along which a large tensor of `varying` is broadcast, or None.

    Large means of the state's rank. Its cotangents along that axis are summed in groups.
    """
    rank = max(x.ndim for x in stage.update)
    large = [x for x in varying if x.ndim - len(stage.shape) >= rank]
    long = (k for k, n in enumerate(stage.shape) if not sizes.same(n, 1))
    return max((k for k in long if any(sizes.same(x.shape[k], 1) for x in large)), default=None)


def gradient(step: BackwardStep, sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for the loop of `step`, replaying it from checkpoints."""
    stage, given, carried, varying = step.stage, step.given, step.carried, step.varying
    axis, count = stage.axis, len(stage.start)
    chunks = Chunks(stage, _grouped_axis(stage, [given[k] for k in varying]))
    groups, inner_axis = chunks.axes[:-1], len(chunks.axes) - 1
    pooled = [any(sizes.same(given[k].shape[a], 1) for a in groups) for k in varying]
    pooled += [False] * len(step.factors)
    # In the padding the last step is only ever repeated, so no index gets to be out of range.
    elements = [*(chunks.split(sweep.value(x)) for x in stage.elements), chunks.real([axis], 1)]

    def advance(state: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        update = stage.step(state, x[:-1], step.captured)[0]
        return [maths.where(x[-1], new, old) for new, old in zip(update, state)], state

    def replay(state: Tensors, chunk: Tensors) -> list[Tensors]:
        """Rerun `chunk` from `state`. Return the state before each step, and the final state."""
        loop = make_loop(advance, state, chunk, chunks.inner, inner_axis, skips=stage.skips)
        return parts(loop.outputs, count)

    def retreat(carry: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        seeds, totals = parts(carry, len(carried))
        operands, gs, (real,) = parts(x, count + len(stage.elements), len(step.emitted))
        back, terms, each = step([*operands, *seeds, *gs])
        new = [*back, *map(maths.add, totals, terms)]
        each = [maths.where(real, g, 0) if pools else g for pools, g in zip(pooled, each)]
        return [maths.where(real, a, b) for a, b in zip(new, carry)], each

    def retreat_chunk(carry: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        seeds, totals = parts(carry, len(carried))
        checkpoint, chunk, rest = parts(x, count, len(elements))
        walked = [*replay(checkpoint, chunk)[0], *chunk[:-1], *rest]
        start = [*seeds, *step.no_terms(chunks.inner[:-1])]
        skips, shape = step.skips_after(count), chunks.inner
        loop = make_loop(retreat, start, walked, shape, inner_axis, reverse=True, skips=skips)
        each, seeds, terms = parts(loop.outputs, len(pooled), len(carried))
        each = [
            reduction.sum(g, 0, keepdims=True) if pools else g for pools, g in zip(pooled, each)
        ]
        return [*seeds, *map(maths.add, totals, terms)], each

    start = [chunks.split_state(sweep.value(x)) for x in stage.start]
    loop = start, elements, chunks.outer, axis
    checkpoints = make_loop(lambda state, x: (replay(state, x)[1], state), *loop).outputs[:count]
    known = {k: chunks.split_state(g) for k, g in step.finals.items() if k in carried}
    seeds = [known[k] if k in known else zeros(start[k].shape, start[k].dtype) for k in carried]
    gs = map(chunks.split, step.emitted.values())
    carry = [*seeds, *step.no_terms((*without(chunks.outer, [axis]), *chunks.inner[:-1]))]
    walked = [*checkpoints, *elements, *gs, chunks.real(chunks.axes)]
    backward = make_loop(retreat_chunk, carry, walked, chunks.outer, axis, reverse=True)
    each, finals = parts(backward.outputs, len(pooled))
    each = [chunks.joined(g, [axis] if pools else chunks.axes) for pools, g in zip(pooled, each)]
    finals = [squeeze(chunks.joined(expand_dims(g, chunks.time), groups), axis) for g in finals]
    return step.terms(finals[: len(carried)], finals[len(carried) :], each)
