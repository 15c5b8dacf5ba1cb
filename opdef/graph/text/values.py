"""Writes and reads the values of attrs. The reader builds only classes that a schema names."""

import dataclasses
import enum
import inspect
import typing
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import attrs
import numpy as np

from opdef.definition import schema
from opdef.graph.nodes import Transform
from opdef.graph.text import arrays
from opdef.graph.text.tokens import Cursor, Token, clipped, is_name, listed, mark, quoted, spelled
from opdef.graph.text.types import read_count, read_sizes, write_size
from topi.errors import UnsupportedError
from topi.ir import ANY, Size, dtypes

Classes = Mapping[str, type]

_MAX_INT_BITS = 13000  # Python refuses to convert many more digits.
_BUILT_IN = {"None", "const", "size", "frozenset", *arrays.NUMBER_WORDS, *dtypes.ALL_NAMES}


def _fields(cls: type) -> dict[str, str] | None:
    """Map each keyword of a record class to its attribute. None if `cls` is not a record."""
    if attrs.has(cls):
        return {field.alias: field.name for field in schema.fields_of(cls)}
    if dataclasses.is_dataclass(cls):
        return {field.name: field.name for field in dataclasses.fields(cls) if field.init}
    named = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return {name: name for name in cls._fields} if named else None  # type: ignore[attr-defined]


@lru_cache(maxsize=256)
def classes_of(attrs_class: type | None) -> Classes:
    """Map names to the enums and record classes that the annotations of `attrs_class` reach."""
    found: dict[str, type] = {}
    pending = list(schema.annotations(attrs_class).values()) if attrs_class else []
    while pending:
        hint = pending.pop()
        hint = type(hint) if isinstance(hint, enum.Enum) else hint  # As in a Literal.
        pending += typing.get_args(hint)
        if not isinstance(hint, type) or hint.__name__ in found.keys() | _BUILT_IN:
            continue
        if issubclass(hint, enum.Enum) or _fields(hint) is not None:
            found[hint.__name__] = hint
            hints = schema.annotations(hint) if attrs.has(hint) else inspect.get_annotations(hint)
            pending += hints.values()
    return found


def _write(value: Any, classes: Classes) -> str:
    cls = type(value)
    if value is None or value is ANY:
        return repr(value)
    if cls in (bool, float, complex) or (cls is int and value.bit_length() < _MAX_INT_BITS):
        return arrays.write_number(value)
    if cls is str:
        return quoted(value)
    if cls is Size:
        return f"size({write_size(value)})"
    if cls is tuple:
        return listed([_write(item, classes) for item in value])
    if cls is list:
        return f"[{', '.join(_write(item, classes) for item in value)}]"
    if cls is frozenset:
        return f"frozenset({', '.join(sorted(_write(item, classes) for item in value))})"
    if cls is dict:
        pairs = (f"{_write(k, classes)}: {_write(v, classes)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, np.dtype) and str(value) in dtypes.ALL_NAMES:
        return str(value)
    is_array = cls is np.ndarray or isinstance(value, np.generic)
    if is_array and str(value.dtype) in dtypes.ALL_NAMES:
        text = arrays.write_array(np.asarray(value))
        return text if cls is np.ndarray else f"{text}[()]"
    if classes.get(cls.__name__) is cls and is_name(cls.__name__):
        if isinstance(value, enum.Flag):
            return f"{cls.__name__}({value.value})"
        if isinstance(value, enum.Enum):
            return f"{cls.__name__}.{spelled(value.name)}"
        fields = (_fields(cls) or {}).items()
        given = (f"{key}={_write(getattr(value, name), classes)}" for key, name in fields)
        return f"{cls.__name__}({', '.join(given)})"
    raise UnsupportedError(f"a value of class {cls.__name__} has no text form")


def _text_or_mark(value: Any, classes: Classes) -> str:
    try:
        return _write(value, classes)
    except (UnsupportedError, RecursionError) as error:
        return mark(str(error))


def read_value(cursor: Cursor, classes: Classes) -> Any:
    def item() -> Any:
        return read_value(cursor, classes)

    def pair() -> tuple[Any, Any]:
        key = item()
        cursor.expect(":")
        return key, item()

    start = cursor.token
    if arrays.at_number(cursor):
        return arrays.read_number(cursor)
    if start.kind == "string":
        return cursor.name("")
    if start.kind == "(":
        make: Callable[[list[Any]], Any] = tuple
        return cursor.grouped(item, make)
    if start.kind == "[":
        return cursor.items("[]", item)[0]
    if start.kind == "{":
        return _built(cursor, start, dict, cursor.items("{}", pair)[0])
    if cursor.accept("frozenset"):
        return _built(cursor, start, frozenset, cursor.items("()", item)[0])
    if cursor.accept("None") or cursor.accept("?"):
        return ANY if start.kind == "?" else None
    if start.text in dtypes.ALL_NAMES:
        return dtypes.as_dtype(cursor.take().text)
    if cursor.accept("size"):
        if len(found := read_sizes(cursor)) != 1:
            cursor.fail(f"expected one size, got {len(found)}", start)
        return found[0]
    if cursor.accept("const"):
        array = arrays.read_array(cursor)
        if not cursor.accept("["):
            return array
        for symbol in "()]":
            cursor.expect(symbol)
        return array[()]
    if start.text not in classes:
        hint = "; a string needs quotes, and a size is size(...)" * (start.kind == "name")
        cursor.expected("an attr's value", hint)
    return _read_instance(cursor, classes)


def _read_instance(cursor: Cursor, classes: Classes) -> Any:
    start = cursor.take()
    cls = classes[start.text]
    if issubclass(cls, enum.Flag):
        return _built(cursor, start, cls, *cursor.items("()", lambda: read_count(cursor))[0])
    if issubclass(cls, enum.Enum):
        cursor.expect(".")
        at, name = cursor.token, cursor.name(f"a member of {start.text}")
        if name not in cls.__members__:
            cursor.fail(f"expected one of {', '.join(cls.__members__)}, got {name!r}", at)
        return cls[name]
    named: dict[str, Any] = {}
    cursor.items("()", lambda: read_keyword(cursor, named, lambda _: read_value(cursor, classes)))
    return _built(cursor, start, cls, **named)


def read_keyword(cursor: Cursor, named: dict[str, Any], read: Callable[[str], Any]) -> None:
    """Add to `named` one `name=value`, where `read(name)` reads the value."""
    start, name = cursor.token, cursor.name("name=value")
    if name in named:
        cursor.fail(f"{name} is given twice", start)
    cursor.expect("=")
    named[name] = read(name)


def _built(cursor: Cursor, at: Token, cls: type, /, *args: Any, **named: Any) -> Any:
    try:
        return cls(*args, **named)
    except (TypeError, ValueError) as error:
        cursor.fail(f"cannot make this {cls.__name__}: {clipped(str(error), 200)}", at)


def write_attrs(options: Any) -> list[str]:
    """`name=value` for each attr that is not at its default, marked if it would not parse back."""
    if isinstance(options, Transform):
        return [f"{name}={_text_or_mark(value, {})}" for name, value in options.options]
    if options is None:
        return []
    cls: type = type(options)
    fields, classes = schema.fields_of(cls), classes_of(cls)

    def text_of(instance: Any, name: str) -> str:
        return _text_or_mark(getattr(instance, name), classes)

    def differing(given: dict[str, str]) -> list[str]:
        """The attrs whose values would differ after parsing the texts `given`."""
        try:
            named = {k: read_value(Cursor(text, ""), classes) for k, text in given.items()}
            again = schema.instantiate(cls, (), named)
        except Exception:  # A user's converter may raise anything.
            return list(texts)
        return [
            f.alias
            for f in fields
            if getattr(again, f.name) is not getattr(options, f.name)
            and (text_of(again, f.name) != texts[f.alias] or texts[f.alias][0] == "<")
        ]

    texts = {f.alias: text_of(options, f.name) for f in fields}
    needed = {f.alias: texts[f.alias] for f in fields if f.default is attrs.NOTHING}
    made = [f.alias for f in fields if isinstance(f.default, attrs.Factory)]  # type: ignore[arg-type]
    changed = {*needed, *differing(needed), *(k for k in made if texts[k][0] != "<")}
    given = {k: text for k, text in texts.items() if k in changed}
    if not any(text[0] == "<" for text in given.values()):
        lost = mark("the schema does not take this value back unchanged")
        given.update({k: f"{lost} {texts[k]}" for k in differing(given)})
    return [f"{k}={text}" for k, text in given.items()]
