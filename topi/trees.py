"""Nested tuples, as a flat list of leaves and a hashable structure."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, else the structure of each field.
Structure: TypeAlias = "tuple[Structure, ...] | None"


def structure(tree: Any) -> Structure:
    return tuple(map(structure, tree)) if isinstance(tree, tuple | list) else None


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | list):
        return [leaf for field in tree for leaf in leaves(field)]
    return [tree]


def unflatten(shape: Structure, items: Iterable[Any]) -> Any:
    def build(part: Structure, rest: Iterator[Any]) -> Any:
        return next(rest) if part is None else tuple([build(field, rest) for field in part])

    return build(shape, iter(items))


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    return unflatten(structure(tree), [fn(leaf) for leaf in leaves(tree)])


def describe(shape: Structure) -> str:
    return "a single value" if shape is None else f"a tuple of {len(shape)}"
