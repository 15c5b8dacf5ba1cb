"""Nested tuples and records, as a flat list of leaves and a hashable structure.

A record is a named tuple, a dict or an instance of a user's attrs class. Among traced values a list
nests as a tuple does, and None is a leaf. Among a call's `arguments` a list is one array's data,
and None is an input that was left out.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs

from topi.errors import OWN_PACKAGES, TraceError

# None for a leaf, False for an input that was left out, else the structure of each field.
Structure: TypeAlias = Any


class Record(tuple[Structure, ...]):
    """The structure of a record. A dict's fields are sorted by key, so that any order matches.

    Among `arguments` the order counts too, as a function may loop over a dict.
    """

    def __new__(cls, tree: Any, arguments: bool) -> "Record":
        return super().__new__(cls, [structure(field, arguments) for field in fields(tree)])

    def __init__(self, tree: Any, arguments: bool) -> None:
        self.cls, self.names = type(tree), _names(tree)
        self.order = tuple(tree) if isinstance(tree, dict) else self.names
        # What equal structures share. A step may give a plain tuple for a named one.
        is_plain = isinstance(tree, tuple) and not arguments
        self.label = None if is_plain else (self.cls, self.order if arguments else self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple.__new__, (Record, tuple(self)), vars(self)

    def __eq__(self, other: object) -> bool:
        return self.label == getattr(other, "label", None) and tuple.__eq__(self, other) is True

    __ne__, __hash__ = object.__ne__, tuple.__hash__

    def made(self, values: Iterable[Any]) -> Any:
        named = dict(zip(self.names, values))
        if issubclass(self.cls, tuple | dict):
            pairs = ((name, named[name]) for name in self.order)
            return self.cls(**named) if issubclass(self.cls, tuple) else dict(pairs)
        record = object.__new__(self.cls)  # Its converters and validators expect real arrays.
        for name, value in named.items():
            object.__setattr__(record, name, value)
        return record


def _is_record(tree: Any) -> bool:
    """`torch.compile` can follow this for numbers, tensors and plain tuples."""
    cls: Any = type(tree)
    if issubclass(cls, dict):
        return True
    has_fields = hasattr(cls, "_fields" if issubclass(cls, tuple) else "__attrs_attrs__")
    return has_fields and cls.__module__.partition(".")[0] not in OWN_PACKAGES


def _names(record: Any) -> tuple[Any, ...]:
    if isinstance(record, dict):
        return tuple(sorted(record, key=repr))
    cls = record.__class__
    return tuple(cls._fields if isinstance(record, tuple) else attrs.fields_dict(cls))


def nests(tree: Any) -> bool:
    """Whether `tree` is a tuple or a record."""
    return isinstance(tree, tuple) or _is_record(tree)


def fields(tree: Any) -> Sequence[Any]:
    """The parts of a tuple, a list or a record."""
    if isinstance(tree, (tuple, list)):
        return tree
    return [tree[k] if isinstance(tree, dict) else getattr(tree, k) for k in _names(tree)]


def map_fields(fn: Callable[[Any], Any], tree: Any) -> Any:
    """A tuple or a record like `tree`, with `fn` of each of its parts."""
    values = map(fn, fields(tree))
    return Record(tree, True).made(values) if _is_record(tree) else tuple(values)


def structure(tree: Any, arguments: bool = False) -> Any:
    if _is_record(tree):
        return Record(tree, arguments)
    if isinstance(tree, tuple if arguments else (tuple, list)):
        return tuple([structure(field, arguments) for field in tree])
    return False if arguments and tree is None else None


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (tuple, list)):
        return [leaf for field in tree for leaf in leaves(field)]
    return leaves(fields(tree)) if _is_record(tree) else [tree]


def present(tree: Any) -> list[Any]:
    """The leaves other than None."""
    return [leaf for leaf in leaves(tree) if leaf is not None]


def named_leaves(arguments: Sequence[Any], names: Iterable[str]) -> list[tuple[str, Any]]:
    """A (name, value) pair for each leaf of a call's arguments, with names such as "tensors[1]"."""
    found = []
    for name, value in zip(names, arguments):
        if nests(value):
            keys = range(len(value)) if isinstance(value, tuple) else _names(value)
            found += named_leaves(fields(value), [f"{name}[{k!r}]" for k in keys])
        elif value is not None:
            found.append((name, value))
    return found


def unflatten(shape: Structure, items: Iterable[Any]) -> Any:
    rest = iter(items)
    if shape is None:
        return next(rest)
    values = [unflatten(field, rest) for field in shape or ()]
    return None if shape is False else getattr(shape, "made", tuple)(values)


def refilled(tree: Any, items: Iterable[Any]) -> Any:
    """`tree` with its leaves, other than None, replaced in order by `items`."""
    rest = iter(items)
    return map_leaves(lambda leaf: None if leaf is None else next(rest), tree)


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    return unflatten(structure(tree), [fn(leaf) for leaf in leaves(tree)])


def describe(shape: Structure) -> str:
    if isinstance(shape, Record):
        return f"a {shape.cls.__name__} of {', '.join(map(str, shape.names))}"
    return f"a tuple of {len(shape)}" if isinstance(shape, tuple) else "a single value"


def require(tree: Any, shape: Structure, message: str, error: type[Exception] = TraceError) -> None:
    """Raise unless `tree` is nested as `shape`. `message` has a "{}" for each, `shape` first."""
    if (own := structure(tree)) != shape:
        raise error(message.format(describe(shape), describe(own)))


def matches(tree: Any, shape: Structure) -> bool:
    """Whether `tree` has the fields of the tuple or record `shape`, whatever those hold."""
    own = structure(tree)
    label, expected = (getattr(x, "label", None) for x in (own, shape))
    return own is not None and len(own) == len(shape) and label == expected
