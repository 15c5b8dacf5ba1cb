"""The operator reference, in Markdown, from the registry."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import attrs

from opdef.api.op import Op
from opdef.definition import schema

_INTRODUCTION = """\
# Operators

`opdef reference` writes this page from the registry. An operator takes its inputs, then its attrs,
by position or by name. On arrays it also takes `out=` and `target=`. `opdef describe NAME` adds its
type relation and its implementations.

A [data-frame column](pandas.md) may stand for an array, and the result is a NumPy array. A null in
a float column becomes NaN, and one in an integer or bool column is refused."""


def signature(op: Op) -> str:
    whole = inspect.signature(op)
    own = [p for p in whole.parameters.values() if p.name not in ("out", "target")]
    return f"{op.name}{whole.replace(parameters=own)}"


def markdown(ops: Sequence[Op]) -> str:
    """The reference page for `ops`: a section per module, with tables of operators and attrs."""
    modules = groupby(sorted(ops, key=lambda op: op.__module__), lambda op: op.__module__)
    parts = (part for name, own in modules for part in _section(name, list(own)))
    return "\n\n".join([_INTRODUCTION, *parts])


def _section(module: str, ops: Sequence[Op]) -> Iterator[str]:
    yield f"## {module.rpartition('.')[2].replace('_', ' ').capitalize()}"
    if doc := getattr(sys.modules.get(module), "__doc__", None):
        yield _prose(doc.strip().partition("\n\n")[0])
    yield _table(["Operator", "Result"], [[_code(signature(op)), _prose(op.doc)] for op in ops])
    rows = []
    for cls in dict.fromkeys(op.attrs for op in ops if op.attrs):
        users = ", ".join(_code(op.name) for op in ops if op.attrs is cls)
        for k, field in enumerate(schema.fields_of(cls)):
            default = "required" if field.default is attrs.NOTHING else _code(repr(field.default))
            kind, doc = _code(schema.spelled(field.type or Any)), field.metadata.get("doc", "")
            rows.append([users * (k == 0), _code(field.alias), kind, default, _prose(doc)])
    if rows:
        yield _table(["Of", "Attr", "Type", "Default", "Meaning"], rows)


def _table(head: list[str], rows: list[list[str]]) -> str:
    table = [head, ["---"] * len(head), *rows]
    lines = (" | ".join(x.replace("|", "\\|") for x in row) for row in table)
    return "\n".join(f"| {line} |" for line in lines)


def _code(text: str) -> str:
    return f"`{text}`"


def _prose(text: str) -> str:
    """`text` on one line, with Markdown's special characters escaped outside `code` spans."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = (x.translate({ord(c): f"\\{c}" for c in "*<~"}) for x in pieces[::2])
    return "`".join(pieces)
