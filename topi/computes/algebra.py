"""A `binop` as the scans and folds that keys and windows are composed of, on scalars or tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from topi.computes import maths
from topi.computes.along import line, part
from topi.computes.maps import broadcast_read, zeros
from topi.computes.views import expand_dims, reshape, squeeze, without
from topi.ir import ranges, scalar
from topi.ir.cores import Tensors, core_loop
from topi.ir.dtypes import BOOL, highest, lowest
from topi.ir.scalar import Scalar
from topi.ir.sizes import Shape
from topi.ir.stages import Scan
from topi.ir.tensor import Map, Tensor


class Algebra(ABC):
    """An associative `binop`, with the loops that can be built on it.

    A value is a sequence of tensors, one for each component, in the dtypes of the state.
    """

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

    def _restarting(self, early: Sequence[Any], late: Sequence[Any]) -> list[Any]:
        joined = self.binop(early[:-1], late[:-1])
        kept = [maths.where(late[-1], *pair) for pair in zip(late, joined)]
        return [*kept, early[-1] | late[-1]]


@attrs.frozen(eq=False)
class ScalarAlgebra(Algebra):
    """`update` and `products` are those of a `Fold`."""

    update: tuple[Scalar, ...]
    products: tuple[int, ...] = ()

    @classmethod
    def plain(cls, operation: str, value: Tensors) -> "ScalarAlgebra":
        """Each component under a sum, a maximum or the like."""
        return cls(tuple(scalar.make(operation, *pair) for pair in zip(*_operands(value))))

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
        ).outputs[: len(value)]

    def opposite(self) -> "ScalarAlgebra":
        return ScalarAlgebra(self.binop(*_operands(self.update)[::-1]), self.products)

    def segmented(self) -> "ScalarAlgebra":
        early, late = _operands([*self.update, scalar.FALSE])
        return ScalarAlgebra(tuple(self._restarting(early, late)), self.products)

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
        return ScalarAlgebra((*update, early[-1] | late[-1]), self.products)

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

    def opposite(self) -> "CoreAlgebra":
        return CoreAlgebra(lambda early, late: self.function(late, early), self.core_ndim)

    def segmented(self) -> "CoreAlgebra":
        return CoreAlgebra(self._restarting, self.core_ndim)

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
