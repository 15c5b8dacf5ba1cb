"""A `binop` as the scans and folds that keys and windows are composed of, on scalars or tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from topi.computes import maths
from topi.computes.along import line, part, positions
from topi.computes.maps import broadcast_read, broadcast_to, zeros
from topi.computes.views import expand_dims, reshape, squeeze, without
from topi.ir import ranges, scalar
from topi.ir.cores import Tensors, core_loop
from topi.ir.dtypes import BOOL, highest, lowest
from topi.ir.scalar import Scalar
from topi.ir.sizes import Shape
from topi.ir.stages import Recur, Reduce, Scan
from topi.ir.tensor import Map, Tensor


class Algebra(ABC):
    """A `binop`, with the loops that can be built on it.

    A value is a sequence of tensors, one for each component, in the dtypes of the state.
    """

    why_in_order: str  # Why the binop may not be regrouped, or "" if it may.

    @abstractmethod
    def binop(self, early: Sequence[Any], late: Sequence[Any]) -> Sequence[Any]:
        """Two elements combined."""

    @abstractmethod
    def loop_shape(self, value: Tensors) -> Shape:
        """The axes of `value` that are not core axes."""

    @abstractmethod
    def scan(self, value: Tensors, axis: int, reverse: bool = False) -> Tensors:
        """The inclusive scan."""

    @abstractmethod
    def total(self, start: Tensors, value: Tensors, counts: Tensor, done: Tensor) -> Tensors:
        """In order along the last loop axis, the total of the first `counts` elements of `value`.

        Where a series is `done` already, its total is `start`. `counts` are at least 1.
        """

    @abstractmethod
    def opposite(self) -> "Algebra":
        """With the operands swapped, so that a reverse scan gives the suffixes."""

    @abstractmethod
    def segmented(self) -> "Algebra":
        """With a last, bool component: where it is true, what came before is forgotten."""

    @abstractmethod
    def _each(
        self, fn: Callable[[Any], Sequence[Any]], operands: Tensors, like: Tensors
    ) -> Tensors:
        """`fn` of each element of the `operands`, as a value of the shape of `like`."""

    def fold(self, earlier: Sequence[tuple[Tensor, Tensors]], last: Tensors) -> Tensors:
        """Element by element, the total of those `earlier` values whose masks hold, and `last`."""
        count = len(last)

        def total(operands: Sequence[Any]) -> Sequence[Any]:
            result = operands[-count:]
            for k in reversed(range(0, len(operands) - count, count + 1)):
                joined = self.binop(operands[k + 1 : k + 1 + count], result)
                result = [maths.where(operands[k], *pair) for pair in zip(joined, result)]
            return result

        return self._each(total, [*(x for m, xs in earlier for x in (m, *xs)), *last], last)

    def _counting(self, state: Sequence[Any], late: Sequence[Any]) -> list[Any]:
        """A step of `total`. The state ends with `done`, and `late` with a position and a count."""
        (*early, done), (*own, position, count) = state, late
        joined = (maths.where(position == 0, *pair) for pair in zip(own, self.binop(early, own)))
        kept = [maths.where(done, *pair) for pair in zip(early, joined)]
        return [*kept, done | (position + 1 >= count)]

    def _restarting(self, early: Sequence[Any], late: Sequence[Any]) -> list[Any]:
        joined = self.binop(early[:-1], late[:-1])
        kept = [maths.where(late[-1], *pair) for pair in zip(late, joined)]
        return [*kept, early[-1] | late[-1]]


@attrs.frozen(eq=False)
class ScalarAlgebra(Algebra):
    """`update` and `products` are those of a `Fold`."""

    update: tuple[Scalar, ...]
    products: tuple[int, ...] = ()
    why_in_order: str = ""

    @classmethod
    def plain(cls, operation: str, value: Tensors) -> "ScalarAlgebra":
        """Each component under a sum, a maximum or the like."""
        return cls(tuple(scalar.make(operation, *pair) for pair in zip(*_operands(value))))

    @classmethod
    def any(cls, flags: Tensor, axes: Iterable[int]) -> Tensor:
        """Whether some one of the `flags` is true along `axes`."""
        axes, update = tuple(axes), cls.plain("bitwise_or", [flags]).update
        start = zeros(without(flags.shape, axes), BOOL)
        return Reduce.of((flags,), axes, False, (start,), update, (BOOL,), False, ()).output()

    def binop(self, early: Sequence[Any], late: Sequence[Any]) -> tuple[Scalar, ...]:
        states, lates = _operands(self.update)
        return scalar.replace(self.update, dict(zip((*states, *lates), (*early, *late))))

    def loop_shape(self, value: Tensors) -> Shape:
        return value[0].shape

    def scan(self, value: Tensors, axis: int, reverse: bool = False) -> Tensors:
        rest = without(value[0].shape, [axis])
        return Scan.of(
            elements=tuple(value),
            axes=(axis,),
            reverse=reverse,
            start=tuple(zeros(rest, x.dtype) for x in value),
            update=self.update,
            dtypes=tuple(x.dtype for x in value),
            seeded=False,
            products=self.products,
            exclusive=False,
            why_in_order=self.why_in_order,
        ).outputs[: len(value)]

    def total(self, start: Tensors, value: Tensors, counts: Tensor, done: Tensor) -> Tensors:
        shape, axis = value[0].shape, value[0].ndim - 1
        extra = positions(len(shape), axis, shape[axis]), expand_dims(counts, axis)
        elements = tuple(broadcast_to(x, shape) for x in (*value, *extra))
        state = tuple(broadcast_to(x, shape[:axis]) for x in (*start, done))
        update = self._counting(_operands(state)[0], _operands(elements)[1])
        parts = elements, (axis,), False, state, tuple(update), (), len(start)
        return Recur.of(*parts, why_in_order=self.why_in_order).outputs[:-1]

    def opposite(self) -> "ScalarAlgebra":
        return attrs.evolve(self, update=self.binop(*_operands(self.update)[::-1]))

    def segmented(self) -> "ScalarAlgebra":
        early, late = _operands([*self.update, scalar.FALSE])
        return attrs.evolve(self, update=tuple(self._restarting(early, late)))

    def ignores(self, start: Tensors) -> bool:
        """Whether `start` is plainly an identity, so that a series may as well begin with it."""

        def leaves_alone(update: Scalar, x: Tensor) -> bool:
            if not isinstance(x.stage, Map) or x.stage.body.op != "const":
                return False
            probes = (scalar.const(f(x.dtype), x.dtype) for f in (lowest, highest, lambda _: 1))
            return all(scalar.make(update.op, x.stage.body, probe) is probe for probe in probes)

        return scalar.all_commutative(self.update) and all(map(leaves_alone, self.update, start))

    def optional(self) -> "ScalarAlgebra":
        """With a last, bool component: where it is false, the element is skipped."""
        early, late = _operands([*self.update, scalar.FALSE])
        update = (
            maths.where(late[-1], maths.where(early[-1], both, b), a)
            for a, b, both in zip(early, late, self.update)
        )
        return attrs.evolve(self, update=(*update, early[-1] | late[-1]))

    def _each(
        self, fn: Callable[[Any], Sequence[Any]], operands: Tensors, like: Tensors
    ) -> Tensors:
        shape = like[0].shape
        bodies = fn([broadcast_read(x, ranges.indices(shape)) for x in operands])
        return [Map.of(shape, body).output() for body in bodies]


def _operands(like: Sequence[Any]) -> tuple[list[Scalar], list[Scalar]]:
    early, late = (
        [scalar.variable(role, k, x.dtype) for k, x in enumerate(like)]
        for role in ("state", "late")
    )
    return early, late


@attrs.frozen(eq=False)
class CoreAlgebra(Algebra):
    """`function` combines tensors, of which the first has `core_ndim` axes."""

    function: Callable[[Tensors, Tensors], Tensors]
    core_ndim: int
    why_in_order: str = ""

    def binop(self, early: Sequence[Any], late: Sequence[Any]) -> Tensors:
        return [maths.cast(x, old.dtype) for x, old in zip(self.function(early, late), late)]

    def loop_shape(self, value: Tensors) -> Shape:
        return value[0].shape[: value[0].ndim - self.core_ndim]

    def scan(self, value: Tensors, axis: int, reverse: bool = False) -> Tensors:
        shape = self.loop_shape(value)
        end = shape[axis] - 1 if reverse else 0
        first = line(
            len(shape), axis, shape[axis], lambda i: scalar.of_size(i - end) == scalar.ZERO
        )

        def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
            *own, is_first = element
            update = [maths.where(is_first, *pair) for pair in zip(own, self.binop(state, own))]
            return update, update

        # Real elements, so that the first step computes nothing that is not finite.
        start = [squeeze(part(x, axis, end, 1), axis) for x in value]
        return core_loop(step, start, [*value, first], shape, axis, reverse).outputs[: len(value)]

    def total(self, start: Tensors, value: Tensors, counts: Tensor, done: Tensor) -> Tensors:
        shape = self.loop_shape(value)
        axis = len(shape) - 1
        elements = [*value, positions(len(shape), axis, shape[axis]), expand_dims(counts, axis)]
        state = [*start, broadcast_to(done, shape[:axis])]
        loop = core_loop(lambda *both: (self._counting(*both), ()), state, elements, shape, axis)
        return loop.outputs[:-1]

    def opposite(self) -> "CoreAlgebra":
        return attrs.evolve(self, function=lambda early, late: self.function(late, early))

    def segmented(self) -> "CoreAlgebra":
        return attrs.evolve(self, function=self._restarting)

    def _each(
        self, fn: Callable[[Any], Sequence[Any]], operands: Tensors, like: Tensors
    ) -> Tensors:
        shape = self.loop_shape(like)
        axis = len(shape)
        unused = zeros(shape, BOOL)
        elements = [expand_dims(x, axis) for x in operands]
        loop = core_loop(lambda state, xs: (state, fn(xs)), [unused], elements, (*shape, 1), axis)
        return [reshape(x, old.shape) for x, old in zip(loop.outputs, like)]


@attrs.frozen(eq=False)
class CoreFold:
    """A scan or a reduction of tensors as its caller wrote it, for testing the laws of its binop.

    `elements` have the loop axes in full. `identity` has the core axes alone, or is None if no
    result can show it.
    """

    algebra: CoreAlgebra
    elements: Tensors
    identity: Tensors | None
    axis: int
    reverse: bool
