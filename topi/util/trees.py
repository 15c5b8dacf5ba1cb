"""Nested tuples, as a flat list of leaves and a hashable structure.

Among traced values a list nests as a tuple does, and None is a leaf. Among a call's `arguments` a
list is one array's data, and None is an input that was left out.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

# None for a leaf, False for an input that was left out, else the structure of each field.
Structure: TypeAlias = Any


def structure(tree: Any, arguments: bool = False) -> Any:
    if isinstance(tree, tuple if arguments else (tuple, list)):
        return tuple([structure(field, arguments) for field in tree])
    return False if arguments and tree is None else None


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (tuple, list)):
        return [leaf for field in tree for leaf in leaves(field)]
    return [tree]


def present(tree: Any) -> list[Any]:
    """The leaves other than None."""
    return [leaf for leaf in leaves(tree) if leaf is not None]


def named_leaves(arguments: Sequence[Any], names: Iterable[str]) -> list[tuple[str, Any]]:
    """A (name, value) pair for each leaf of a call's arguments, with names such as "tensors[1]"."""
    found = []
    for name, value in zip(names, arguments):
        if isinstance(value, tuple):
            found += named_leaves(value, [f"{name}[{k}]" for k in range(len(value))])
        elif value is not None:
            found.append((name, value))
    return found


def unflatten(shape: Structure, items: Iterable[Any]) -> Any:
    def build(part: Structure, rest: Iterator[Any]) -> Any:
        if part is None:
            return next(rest)
        return None if part is False else tuple([build(field, rest) for field in part])

    return build(shape, iter(items))


def refilled(tree: Any, items: Iterable[Any]) -> Any:
    """`tree` with its leaves, other than None, replaced in order by `items`."""
    rest = iter(items)
    return map_leaves(lambda leaf: None if leaf is None else next(rest), tree)


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    return unflatten(structure(tree), [fn(leaf) for leaf in leaves(tree)])


def describe(shape: Structure) -> str:
    return f"a tuple of {len(shape)}" if isinstance(shape, tuple) else "a single value"
