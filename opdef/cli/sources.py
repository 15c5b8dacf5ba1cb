"""Users' Python files and modules, and the operators that they define."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from opdef.api.op import Op
from opdef.definition.registry import find, get_op, list_ops
from opdef.definition.schema import suggestion
from topi.errors import ArgumentError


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


def operators(sources: Sequence[str]) -> list[Op]:
    """The operators of `sources`: files, modules or operator names. No sources means all."""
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
    hint = suggestion(name, list_ops())
    raise ArgumentError(f"{name!r} is not a .py file, a module or an operator{hint and '; '}{hint}")
