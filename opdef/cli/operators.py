"""The commands about operators and targets, and the loading of files that define operators."""

import ast
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import textwrap
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import attrs

import opdef
from opdef.api.op import Op
from opdef.checking import checker, discovery, runner
from opdef.checking.case import Case
from opdef.cli import files
from opdef.definition import schema
from opdef.definition.registry import find, get_op, list_ops
from opdef.runtime.report import aligned
from strategies import Target, kinds
from strategies.target import DEFAULT_TARGETS, backend_for, unavailable
from topi.errors import ArgumentError, OpdefError

_INTRODUCTION = """\
# Operators

`opdef reference` writes this page from the registry. An operator takes its inputs, then its attrs,
by position or by name. On arrays it also takes `out=` and `target=`. `opdef describe NAME` adds its
type relation and its implementations.

A [data-frame column](pandas.md) may stand for an array, and the result is a NumPy array. A null in
a float column becomes NaN, and one in an integer or bool column is refused."""


def list_(args: Namespace) -> None:
    """List the operators."""
    print(aligned([(op.name, op.doc.partition("\n")[0]) for op in _operators(args.sources)]))


def reference(args: Namespace) -> None:
    """Print a reference of the operators, in Markdown."""
    ops = sorted(_operators(args.sources), key=lambda op: op.__module__)
    modules = groupby(ops, lambda op: op.__module__)
    parts = (part for name, own in modules for part in _section(name, list(own)))
    print(_INTRODUCTION, *parts, sep="\n\n")


def _section(module: str, ops: Sequence[Op]) -> Iterator[str]:
    yield f"## {module.rpartition('.')[2].replace('_', ' ').capitalize()}"
    if doc := getattr(sys.modules.get(module), "__doc__", None):
        yield _prose(doc.strip().partition("\n\n")[0])
    yield _table(["Operator", "Result"], [[f"`{_signature(op)}`", _prose(op.doc)] for op in ops])
    rows = []
    for cls in dict.fromkeys(op.attrs for op in ops if op.attrs):
        users = ", ".join(f"`{op.name}`" for op in ops if op.attrs is cls)
        for k, field in enumerate(schema.fields_of(cls)):
            default = "required" if field.default is attrs.NOTHING else f"`{field.default!r}`"
            kind, doc = schema.spelled(field.type or Any), field.metadata.get("doc", "")
            rows.append([users * (k == 0), f"`{field.alias}`", f"`{kind}`", default, _prose(doc)])
    if rows:
        yield _table(["Of", "Attr", "Type", "Default", "Meaning"], rows)


def _table(head: list[str], rows: list[list[str]]) -> str:
    table = [head, ["---"] * len(head), *rows]
    lines = (" | ".join(x.replace("|", "\\|") for x in row) for row in table)
    return "\n".join(f"| {line} |" for line in lines)


def _prose(text: str) -> str:
    """`text` on one line, with Markdown's special characters escaped outside `code` spans."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = (x.translate({ord(c): f"\\{c}" for c in "*<~"}) for x in pieces[::2])
    return "`".join(pieces)


def _signature(op: Op) -> str:
    whole = inspect.signature(op)
    own = [p for p in whole.parameters.values() if p.name not in ("out", "target")]
    return f"{op.name}{whole.replace(parameters=own)}"


def describe(args: Namespace) -> None:
    """Show an operator's attrs, type relation and implementations."""
    op = get_op(args.name)
    chosen = list(map(Target, args.target or ("generic", "llvm", "cuda")))
    rel = "derived from the compute" if op.rel is None else getattr(op.rel, "__name__", op.rel)
    print(f"{_signature(op)}\n\n{op.__doc__}\n\nModule: {op.__module__}\nRelation: {rel}")
    if op.rel is not None and (doc := inspect.getdoc(op.rel)):
        print(textwrap.indent(doc, "    "))
    print(f"Pattern: {op.pattern}\nStrategies: {', '.join(op.strategies.latest()) or 'none'}")
    case = next(discovery.examples(op), None)
    if case is None:
        print("Implementations: unknown, as no call that it accepts was found")
        return
    given = [*(str(x) for x in case.types() if x), *(f"{k}={v!r}" for k, v in case.named.items())]
    print(f"Example: ({', '.join(given)}) -> {case.computed_type()}")
    print("Implementations of the example, in the order that they are tried:")
    print(aligned([(str(target), _offered(case, target)) for target in chosen], "    "))


def _offered(case: Case, target: Target) -> str:
    *options, own = runner.offered(case, target).values()
    listed = (f"{x.name} (plevel {x.plevel}{', conditional' * bool(x.when)})" for x in options)
    return ", ".join([*listed, own.name])


def check(args: Namespace) -> int:
    """Check operators on every implementation and target."""
    ops, failed = _operators(args.sources), []
    chosen = args.target and list(map(Target, args.target))
    for target in chosen or ():
        backend_for(target).require()
    fixed = dict(attr(word, attr_names(ops)) for word in args.attr)
    if args.example and len(ops) > 1:
        raise ArgumentError("--example goes with one operator, as in: opdef check -i FILE.py NAME")
    given, named = files.read_examples(args.example, ops[0].input_names, files.read_example)
    if args.seed < 0:
        raise ArgumentError(f"--seed: expected an int from 0 up, got {args.seed}")
    for number, op in enumerate(ops, 1):
        print(f"[{number}/{len(ops)}] {op.name} ... ", end="", flush=True)
        start = time.perf_counter()
        try:
            own = {name: value for name, value in fixed.items() if name in attr_names([op])}
            report = checker.check(op, *given, attrs=own, targets=chosen, seed=args.seed, **named)
        except OpdefError as error:
            failed.append(op.name)
            print(f"FAILED\n{textwrap.indent(str(error), '    ')}", flush=True)
            continue
        print(f"ok ({time.perf_counter() - start:.1f} s){report.reservation}", flush=True)
        if args.verbose:
            print(textwrap.indent(str(report), "    "))
    failures = f", {len(failed)} failed: {', '.join(failed)}" * bool(failed)
    print(f"{len(ops) - len(failed)} passed{failures}")
    return int(bool(failed))


def attr_names(ops: Sequence[Op]) -> set[str]:
    return {field.alias for op in ops for field in schema.fields_of(op.attrs)}


def attr(word: str, known: set[str]) -> tuple[str, Any]:
    """Parse `--attr NAME=VALUE` for a `known` name. The value is a Python literal, or else text."""
    name, equals, text = word.partition("=")
    if not equals or name not in known:
        listed = ", ".join(sorted(known)) or "none"
        raise ArgumentError(f"--attr: expected NAME=VALUE, got {word!r}; the attrs are {listed}")
    try:
        return name, ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return name, text


def targets(args: Namespace) -> None:
    """Say which targets work here, and why the others do not."""
    rows = []
    for text in dict.fromkeys([*DEFAULT_TARGETS, *kinds.names()]):
        reason = unavailable(text)
        threads = f", with {opdef.get_num_threads()} threads" * (text == "llvm")
        rows.append((text, f"no: {' '.join(reason.split())}" if reason else f"works{threads}"))
    print(aligned(rows))


def load(source: str) -> list[Op]:
    """Run a .py file or import a module. Return its operators, and any that it imported."""
    before = set(map(get_op, list_ops()))
    try:
        name = _run_file(Path(source)) if source.lower().endswith(".py") else _import(source)
    except SystemExit:
        raise ArgumentError(
            f'{source} exits when it is imported; put that under `if __name__ == "__main__":`'
        ) from None
    ops = map(get_op, list_ops())
    return [x for x in ops if x not in before or f"{x.__module__}.".startswith(f"{name}.")]


def _operators(sources: Sequence[str]) -> list[Op]:
    """List the operators of `sources`: files, modules or operator names. No sources means all."""
    found: list[Op] = []
    for source in sources or list_ops():
        named = find(source) is not None and not Path(f"{source}.py").exists()
        ops = [get_op(source)] if named or not sources else load(source)
        if not ops:
            raise ArgumentError(f"{source} defines no operator")
        found += ops
    return list(dict.fromkeys(found))


def _run_file(path: Path) -> str:
    """Run a Python file with its folder on the path, and return its new module's name."""
    path.stat()
    path, name = path.resolve(), path.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name = str(path)
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.path.append(str(path.parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return name


def _import(name: str) -> str:
    sys.path.append(os.getcwd())
    try:
        if all(map(str.isidentifier, name.split("."))):
            return importlib.import_module(name).__name__
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    hint = schema.suggestion(name, list_ops())
    raise ArgumentError(f"{name!r} is not a .py file, a module or an operator{hint and '; '}{hint}")
