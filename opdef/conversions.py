"""Converts among values, symbolic tensors and types, each of which may be nested in tuples."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opdef.definition.solver import FuncType
from topi.computes.elementwise.maps import as_coded, as_tensor
from topi.errors import ArgumentError, TraceError
from topi.ir import ANY, Atom, Operators, Tensor, TensorType, TupleType, sizes, stages
from topi.util import columns, trees


def type_of(value: Any) -> Any:
    """The type of a tensor, an array, a type or a tuple of those. None stays None."""
    if trees.nests(value) or isinstance(value, list):
        return TupleType(map(type_of, trees.fields(value)))
    if value is None or isinstance(value, TensorType | TupleType | FuncType):
        return value
    return value.type if isinstance(value, Tensor) else TensorType(value.shape, value.dtype)


def from_type(type_: Any, make: Callable[[TensorType], Any]) -> Any:
    """Build nested tuples shaped like `type_`, calling `make` on each tensor type in order."""
    if isinstance(type_, TupleType):
        return tuple([from_type(field, make) for field in type_.fields])
    return None if type_ is None else make(type_)


def map_sizes(type_: Any, fn: Callable[[Any], Any]) -> Any:
    """Return `type_` with each size `n` in its shapes replaced by `fn(n)`."""
    if isinstance(type_, TupleType):
        return TupleType([map_sizes(field, fn) for field in type_.fields])
    shape = type_ and map(fn, type_.shape)
    return type_ and TensorType(shape, type_.dtype, weak=type_.weak, coding=type_.coding)


def strong(type_: Any) -> Any:
    """Return `type_` with each weak scalar (a Python number's type) made an ordinary scalar."""
    if isinstance(type_, TupleType):
        return TupleType(map(strong, type_.fields))
    return TensorType((), type_.dtype) if isinstance(type_, TensorType) and type_.weak else type_


def concrete(type_: Any, values: dict[Atom, int], unknown: Any = None) -> Any:
    """Put `values` into the sizes of `type_`. Sizes left open become `unknown`, if it is given."""

    def settle(n: Any) -> Any:
        if not isinstance(n, sizes.Size):
            return n
        return max(sizes.evaluate(n, values), 0) if n.leaves <= values.keys() else unknown or n

    return map_sizes(type_, settle)


def as_tensors(value: Any) -> Any:
    """`value` as a tensor, or as tuples of them. A sequence of Python numbers is one tensor."""
    if trees.nests(value) or isinstance(value, list):
        parts = value if type(value) in (tuple, list) else ()
        are_numbers = parts and all(isinstance(x, int | float | complex) for x in parts)
        return as_tensor(value) if are_numbers else trees.map_fields(as_tensors, value)
    return as_coded(value, "an input") if isinstance(value, Tensor) else as_tensor(value)


def as_tuples(value: Any) -> Any:
    """Turn each record in `value` into a tuple of its fields, as a graph has only tuples."""
    return tuple(map(as_tuples, trees.fields(value))) if trees.nests(value) else value


def result_tensors(result: Any) -> Any:
    """What a traced function returned, as a tensor or tuples of them."""
    if any(leaf is None for leaf in trees.leaves(result)):
        raise TraceError(f"expected a tensor or a tuple of them as the result, got {result}")
    return trees.map_leaves(as_tensor, as_tensors(result))


def per_result(value: Any, structure: trees.Structure, what: str) -> list[Any]:
    """Flatten `value`, nested like `structure`, to an item per result. None covers any part."""
    if value is None or (structure is None and not trees.nests(value)):
        return [value] * len(trees.leaves(structure))
    if structure is None or not trees.matches(value, structure):
        expected, came = map(trees.describe, (structure, trees.structure(value)))
        raise ArgumentError(f"{what}: expected {expected} like the result, got {came}")
    return [x for pair in zip(trees.fields(value), structure) for x in per_result(*pair, what)]


def has_symbols(values: Sequence[Any]) -> bool:
    """Whether a traced value or an expression is among `values`."""
    return any(isinstance(x, Operators) for x in trees.leaves(values))


def input_tensors(value: Any) -> Any:
    """An operator's input as tensors. A list with nothing traced in it is one array's data."""
    if isinstance(value, list) and not has_symbols(value):
        return as_tensor(value)
    nested = isinstance(value, tuple) and any(isinstance(x, list) for x in value)
    return tuple(map(input_tensors, value)) if nested else as_tensors(value)


def keyword_tensors(name: str, value: Any) -> Any:
    """Convert the keyword-only input `name` to tensors, with integer codes for labels and dates."""
    if name == "by" and columns.is_several(value):
        return tuple(as_coded(x, name) for x in columns.columns_of(value))
    return input_tensors(value) if has_symbols(value) else as_coded(value, name)


def named(types: Sequence[Any]) -> list[Any]:
    """Replace each `Any` in `types` by a fresh named size, whose name begins with "?"."""
    fresh = (sizes.size(f"?{k}") for k in itertools.count())
    return [map_sizes(type_, lambda n: next(fresh) if n is ANY else n) for type_ in types]


def stand_ins(types: Sequence[Any], numbers: Iterator[int]) -> list[Any]:
    """Make symbolic input tensors of these `types`, each numbered by the next of `numbers`."""
    return [from_type(type_, lambda t: stages.input_of(next(numbers), t)) for type_ in types]
