"""Attribute schemas: frozen attrs classes, whose values are checked against their annotations."""

import copy
import difflib
import inspect
import struct
import types
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from topi.errors import AttrError, DefinitionError
from topi.ir import Size, TensorType
from topi.ir.dtypes import ALL_NAMES, as_dtype
from topi.util.interning import weak_cache

_FROZEN: Any = TensorType.__setattr__  # Every frozen attrs class has this same method.


def attr(
    default: Any = attrs.NOTHING,
    doc: str = "",
    validator: Any = None,
    converter: Callable[[Any], Any] | None = None,
) -> Any:
    """A documented field of a frozen attrs class. With no default, a call must give it.

    A value goes through `converter`, then the field's annotation, then the attrs `validator`.
    """

    def convert(value: Any, instance: Any, field: "attrs.Attribute[Any]") -> Any:
        try:
            value = converter(value) if converter else value
        except (TypeError, ValueError) as error:
            raise AttrError(f"{field.name}: {error}") from error
        return _conform(type(instance), field.name, value)

    vars(convert)["__signature__"] = inspect.Signature()  # attrs would be slow to work it out.
    checked = attrs.Converter(convert, takes_self=True, takes_field=True)
    metadata = {"doc": doc}
    return attrs.field(default=default, validator=validator, converter=checked, metadata=metadata)


def fields_of(schema: type | None) -> tuple[Any, ...]:
    """The fields that a call can set."""
    return () if schema is None else tuple(field for field in attrs.fields(schema) if field.init)


def check_schema(schema: Any, reserved: Sequence[str]) -> None:
    """Raise unless `schema` is a frozen attrs class, none of whose fields has a `reserved` name."""
    if not (isinstance(schema, type) and attrs.has(schema) and schema.__setattr__ is _FROZEN):
        raise DefinitionError(f"attrs: expected a class made with @attrs.frozen, got {schema!r}")
    for field in fields_of(schema):
        if field.alias in reserved:
            raise DefinitionError(
                f"the attr {field.alias!r} is named like an argument of the call: "
                f"{', '.join(reserved)} are taken"
            )


def instantiate(schema: type | None, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """Make a validated instance of `schema` from a call's attr values. No schema gives None."""
    fields = {field.alias: field for field in fields_of(schema)}
    offered = f"its attrs are {', '.join(fields)}" if fields else "it has no attrs"
    if len(positional) > len(fields):
        raise AttrError(f"got {len(positional)} arguments after its inputs, but {offered}")
    values = dict(zip(fields, positional))
    for name, value in named.items():
        if name not in fields:
            raise AttrError(f"unknown attr {name!r}; {suggestion(name, fields) or offered}")
        if name in values:
            raise AttrError(f"the attr {name!r} is given both by position and by name")
        values[name] = value
    if schema is None:
        return None
    for name, field in fields.items():
        if name not in values and field.default is attrs.NOTHING:
            raise AttrError(f"the attr {name!r} has no default, and was not given")
        if name in values and field.converter is None:
            values[name] = _conform(schema, field.name, values[name])
    try:
        instance = schema(**values)
    except AttrError:
        raise
    except (TypeError, ValueError) as error:
        # A validator's message may not name its field, so show the values that were given.
        came = ", ".join(f"{name}={value!r}" for name, value in values.items())
        words = error.args[0] if error.args else repr(error)
        raise AttrError(f"{words} (given {came})") from error
    for field in fields.values():
        _conform(schema, field.name, getattr(instance, field.name))
    return instance


def suggestion(name: str, known: typing.Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), 1)
    return f"did you mean {near[0]!r}?" if near else ""


@weak_cache
def annotations(schema: type) -> dict[str, Any]:
    """The annotation of each field of `schema`. An annotation that cannot be resolved is `Any`."""
    found = {}
    for field in attrs.fields(schema):
        holder = types.SimpleNamespace(__annotations__={"field": field.type or Any})
        scope = vars(inspect.getmodule(schema) or typing)
        try:
            found[field.name] = typing.get_type_hints(holder, scope)["field"]
        except NameError:
            found[field.name] = Any
    return found


def spelled(annotation: Any) -> str:
    """Write `annotation` as a user would, for messages and docs."""
    if isinstance(annotation, str):
        return annotation
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return " | ".join(map(spelled, typing.get_args(annotation)))
    if annotation is types.NoneType:
        return "None"
    return inspect.formatannotation(annotation).replace("topi.ir.sizes.", "")


def _conform(schema: type, name: str, value: Any) -> Any:
    annotation = annotations(schema)[name]
    result = _as(annotation, value)
    if result is _UNFIT:
        raise AttrError(f"{name}: expected {spelled(annotation)}, got {value!r}")
    return result


_UNFIT = object()
_ACCEPTED: dict[Any, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, np.integer),
    float: (float, int, np.floating, np.integer),
    complex: (complex, float, int, np.number),
}


def _as(annotation: Any, value: Any) -> Any:
    """Convert `value` to suit `annotation`, or give `_UNFIT`. Lists may become tuples."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        narrow_first = sorted(args, key=lambda arg: (arg is np.dtype, arg is complex, arg is float))
        options = (_as(arg, value) for arg in narrow_first)
        return next((option for option in options if option is not _UNFIT), _UNFIT)
    if origin is typing.Literal:
        options = (arg for arg in args if _as(type(arg), value) == arg)
        return next(options, _UNFIT)
    cls = origin or annotation
    if cls in _ACCEPTED:
        fits = isinstance(value, _ACCEPTED[cls]) and (cls is bool or not isinstance(value, bool))
        return cls(value) if fits else _UNFIT
    if cls is np.dtype:
        try:
            return as_dtype(value) if str(value) in ALL_NAMES else np.dtype(value)
        except (TypeError, ValueError, SyntaxError):
            return _UNFIT
    if cls in (tuple, list, Sequence):
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(value, tuple | list | range):
            return _UNFIT
        fixed = cls is tuple and args and args[-1] is not ...
        kinds = args if fixed else [args[0] if args else Any] * len(value)
        items = [_as(kind, item) for kind, item in zip(kinds, value)]
        if len(kinds) != len(value) or any(item is _UNFIT for item in items):
            return _UNFIT
        return items if cls is list else tuple(items)
    checkable = isinstance(cls, type) and cls is not Any and not getattr(cls, "_is_protocol", False)
    return value if not checkable or isinstance(value, cls) else _UNFIT


_PLAIN = frozenset((int, bool, str, type(None)))


def is_own_key(value: Any) -> bool:
    """Whether `value`, with its type, can be a cache key as it is, without `value_key`."""
    if type(value) is float:
        return value != 0
    return type(value) in _PLAIN or isinstance(value, type | np.dtype)


def value_copy(value: Any) -> Any:
    """Copy the mutable parts of `value`, so that later changes cannot affect a cached trace."""
    cls = type(value)
    if isinstance(value, np.ndarray | set):
        return value.copy()
    if cls is dict:
        return {key: value_copy(x) for key, x in value.items()}
    if cls in (list, tuple) or (isinstance(value, tuple) and hasattr(cls, "_make")):
        parts = list(map(value_copy, value))
        kept = cls is not list and all(a is b for a, b in zip(parts, value))
        return value if kept else getattr(cls, "_make", cls)(parts)
    if not attrs.has(cls) or isinstance(value, Size):
        return value
    fields = {x.name: value_copy(getattr(value, x.name)) for x in attrs.fields(cls)}
    if cls.__setattr__ is _FROZEN and all(getattr(value, name) is x for name, x in fields.items()):
        return value
    value = copy.copy(value)
    for name, x in fields.items():
        object.__setattr__(value, name, x)
    return value


def value_key(value: Any) -> Any:
    """A cache key for `value` that compares types and bits: 0.0 is not -0.0, and 1 is not True."""
    cls = type(value)
    if cls in _PLAIN:
        return cls, value
    if cls is float or cls is complex:
        return cls, struct.pack("dd", value.real, value.imag)
    if isinstance(value, np.ndarray | np.generic):
        return cls, value.dtype, value.shape, value.tobytes()
    if isinstance(value, Size):
        return cls, frozenset(value.terms.items())
    if isinstance(value, tuple | list | set | frozenset):
        return cls, *map(value_key, value)
    if isinstance(value, dict):
        return cls, *map(value_key, value.items())
    if attrs.has(cls):
        return cls, *(value_key(getattr(value, field.name)) for field in attrs.fields(cls))
    if not isinstance(value, Hashable):
        raise AttrError(f"a compile-time value must be hashable, got {value!r}")
    return cls, value
