"""A test case, which is one call of an operator, and the errors that trying a case raises."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import ml_dtypes
import numpy as np

from opdef import arrays as users
from opdef import conversions, tracing
from opdef.definition import Declaration, schema
from topi.computes.shapes.along import replaced
from topi.errors import ArgumentError
from topi.ir import Operators, Stage, TensorType, trace
from topi.ir.dtypes import WEAK, DType, doubled, is_float
from topi.lowering.scheduled import stages_between
from topi.util import cached_property, trees

Array: TypeAlias = np.ndarray[Any, Any]
# Axes whose sizes must change together, each as (the number of an input array, its axis).
Group: TypeAlias = tuple[tuple[int, int], ...]


class Refused(Exception):
    """The case lies outside the operator's domain, and so proves nothing."""


class Disputed(Refused):
    """Two results differ, but on values that may lie outside the operator's domain."""


class Fault(Exception):
    """A fault in the operator. `headline` has no numbers, so shrinking does not change it."""

    def __init__(self, headline: str, *details: str) -> None:
        super().__init__(headline)
        self.headline, self.details = headline, details


class WrongValue(Fault):
    """A result is wrong, unless the case lies outside a domain that the operator never declared."""


def told(error: BaseException) -> str:
    """Spell `error` with its class, as the last line of a traceback does."""
    return f"{type(error).__name__}: {error}"


@attrs.frozen(eq=False, slots=False)
class Case:
    """One call of `op`, with the flat inputs `arrays` nested as `form`, and the attrs `named`.

    `weak` has the positions of the arrays that stand for Python numbers.
    """

    op: Any  # An `Op`.
    form: tuple[Any, ...]
    arrays: tuple[Array, ...]
    named: dict[str, Any]
    weak: frozenset[int] = frozenset()

    @classmethod
    def of(cls, op: Declaration, inputs: Sequence[Any], named: dict[str, Any]) -> Case:
        leaves = trees.named_leaves(inputs, op.input_names)
        weak = frozenset(k for k, (_, x) in enumerate(leaves) if type(x) in WEAK)
        arrays = tuple(_copied(x, name) for name, x in leaves)
        return cls(op, trees.structure(tuple(inputs), arguments=True), arrays, named, weak)

    @cached_property
    def options(self) -> Any:
        """The operator's attrs object, made from `named`, as the compute receives it."""
        return schema.instantiate(self.op.attrs, (), self.named)

    @property
    def names(self) -> list[str]:
        named = trees.named_leaves(self.nested(self.arrays), self.op.input_names)
        return [name for name, _ in named]

    @property
    def reference(self) -> Any:
        """The operator's reference, or None if it cannot take this call's keyword inputs."""
        reference, named = self.op.reference, self.op._named(self.nested(self.arrays))
        try:
            if named:
                inspect.signature(reference).bind_partial(**named)
        except (TypeError, ValueError):
            return None
        return reference

    @property
    def size(self) -> int:
        """The number of elements in the largest input."""
        return max((x.size for x in self.arrays), default=0)

    def nested(self, leaves: Iterable[Any]) -> Any:
        """Arrange `leaves`, one for each of `arrays`, in the nesting of the operator's inputs."""
        return trees.unflatten(self.form, leaves)

    def inputs(self, arrays: Iterable[Any] | None = None) -> Any:
        """Return the call's nested arguments, made of `arrays` or of copies of the case's own."""
        given = (x.copy() for x in self.arrays) if arrays is None else arrays
        return self.nested(x.item() if k in self.weak else x for k, x in enumerate(given))

    def types(self, lengths: dict[Group, Any] | None = None) -> list[Any]:
        """The type of each input, with any other `lengths` for some groups of axes."""
        pairs = enumerate(zip(self.shapes(lengths or {}), self.arrays))
        leaves = (TensorType(shape, x.dtype, weak=k in self.weak) for k, (shape, x) in pairs)
        return list(map(conversions.type_of, self.nested(leaves)))

    def computed_type(self) -> Any:
        return tracing.computed_type(self.op, self.options, self.types())

    def traced(self, compute: Callable[..., Any]) -> Any:
        """Trace `compute` at this case's sizes. Equal computes give identical tensor objects."""
        with trace.Trace().active():
            inputs = conversions.stand_ins(self.types(), itertools.count())
            return conversions.as_tensors(self.op._invoke(compute, self.options, inputs))

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_between((), self.traced(self.op.compute))

    def with_arrays(self, arrays: Iterable[Any]) -> Case:
        return attrs.evolve(self, arrays=tuple(np.asarray(x, order="C") for x in arrays))

    def with_array(self, k: int, values: Array) -> Case:
        """Return this case with `values` for input `k`, in the dtype that the input has."""
        return self.with_arrays(replaced(self.arrays, k, values.astype(self.arrays[k].dtype)))

    def widened(self) -> Case:
        """This case with its floats in 64 bits."""
        return self.with_arrays(wide(x) if is_float(x.dtype) else x for x in self.arrays)

    def length(self, group: Group) -> int:
        """The length of the shortest axis in `group`."""
        return int(min(self.arrays[leaf].shape[axis] for leaf, axis in group))

    def shapes(self, lengths: dict[Group, Any]) -> list[list[Any]]:
        """The shape of each array, if some groups of axes had these `lengths`."""
        shapes = [list(x.shape) for x in self.arrays]
        for group, length in lengths.items():
            for leaf, axis in group:
                shapes[leaf][axis] += length - self.length(group)
        return shapes

    def taking(self, group: Group, positions: Iterable[int]) -> Case:
        """Return this case with the axes in `group` indexed by `positions`, which wrap around."""
        arrays, chosen = list(self.arrays), np.fromiter(positions, int)
        for leaf, axis in group:
            x = arrays[leaf]
            x = x if x.shape[axis] else np.ones([n or 1 for n in x.shape], x.dtype)
            surplus = np.arange(self.arrays[leaf].shape[axis] - self.length(group))
            places = np.append(chosen, chosen.max(initial=-1) + 1 + surplus)
            arrays[leaf] = np.take(x, places, axis, mode="wrap")
        return self.with_arrays(arrays)

    def with_attrs(self, named: dict[str, Any]) -> Case:
        return attrs.evolve(self, named=named)


def wide(x: Array) -> Array:
    """`x` as float64, or as complex128 if it is complex."""
    return x.astype(doubled(x.dtype))


def eps_of(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def _copied(value: Any, name: str) -> Array:
    if isinstance(value, Operators | TensorType):
        raise ArgumentError(f"{name}: expected an array as an example, got {value!r}")
    value = users.to_host(value) if users.is_torch(value) or users.on_gpu(value, name) else value
    return np.array(users.host_array(value, name), order="C")
