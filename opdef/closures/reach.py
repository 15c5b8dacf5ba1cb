"""All the state that some Python functions can read, found without running them.

A load such as `cfg.scale` is followed step by step. An object that is used in any other way has
escaped: all its items count, and each of its attributes that any of the functions names.
"""

import gc
import sys
import types
import zlib
from collections import deque
from collections.abc import Collection, Container, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from inspect import getattr_static
from threading import local
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple
from weakref import ref

import attrs
import numpy as np

from opdef.closures.kinds import PLAIN, is_library, is_unseeded, kind_of
from opdef.closures.loads import EVERY, listing

ATTRIBUTE, ITEM, CELL = "getattr({0}, {1})", "{0}[{1}]", "{0}.cell_contents"
LENGTH, MEMBERS = "len({0})", "same_items({0}, {2})"

_MISSING = object()
_MANY = 16  # A container with more items than this is guarded as a whole.
_WRITERS = {"append", "extend", "add", "update", "clear"}  # These methods read no items.
_METADATA = {"shape", "dtype", "ndim", "size"}
_REFLECTION = {"getattr", "hasattr", "vars", "asdict", "astuple", "__dict__"}


class Slot(NamedTuple):
    """A place that held `value`. `template` is Python that reads it from `holder` and `key`."""

    template: str
    holder: Any
    key: Any
    value: Any


class Uses:
    """Records which instructions turned arrays into tensors. Other uses count as reading values."""

    def __init__(self, externs: Container[CodeType] = ()) -> None:
        # For each instruction, the `id`s of the arrays that became tensors while it ran.
        self.handed: dict[tuple[CodeType, int], set[int]] = {}
        self.locals: dict[CodeType, dict[tuple[str, int], Any]] = {}  # By name and `id`.
        self.externs = externs  # Functions that run at each call, and not in the trace.


class _Use(NamedTuple):
    """What one instruction does with a value that was loaded for it."""

    handed: Collection[int] = ()  # The `id`s of the arrays that it turned into tensors.
    moves: bool = False  # Whether it only assigns the value to local variables.
    is_bare_call: bool = False


_READ, _MOVED = _Use(), _Use(moves=True)


class Reach:
    """Collects the `slots`, `arrays` and random `generators` reachable from the objects `roots`.

    `read` holds the `id`s of the arrays whose values Python itself may look at. With `by_locals`,
    the local variables recorded in `uses` are followed too.
    """

    def __init__(self, roots: Sequence[Any], uses: Uses, by_locals: bool = False) -> None:
        self.slots: dict[Hashable, Slot] = {}
        self.arrays: dict[int, Any] = {}
        self.read: set[int] = set()
        self.generators: dict[str, Any] = {}  # By the text that names each. None if unseeded.
        self.values: list[Any] = []  # Each value that is used whole, in the order that it was met.
        self.functions: list[FunctionType] = []
        self.codes: set[CodeType] = set()
        self.stores: set[Any] = set()  # The variables and attributes that the functions assign.
        self._uses, self._by_locals = uses, by_locals
        self._names = {"forward"}  # PyTorch's `Module.__call__` runs this method.
        self._seen: dict[Hashable, Any] = {}
        self.escaped: list[tuple[Any, _Use, str, set[str]]] = []
        self._work = deque((x, _MOVED, "") for x in roots)
        while self._work:
            while self._work:
                self._visit(*self._work.popleft())
            for escaped in self.escaped:
                self._open(*escaped)

    def _slot(self, template: str, holder: Any, key: Any, value: Any) -> Any:
        self.slots[template, id(holder), key] = Slot(template, holder, key, value)
        return value

    def _item(self, holder: Any, key: Any) -> Any:
        if key in holder if isinstance(holder, dict) else -len(holder) <= key < len(holder):
            value = holder[key]
            return value if type(holder) is tuple else self._slot(ITEM, holder, key, value)
        if isinstance(holder, dict):
            self._slot("({1} in {0})", holder, key, False)
        else:
            self._slot(LENGTH, holder, None, len(holder))
        return _MISSING

    def _items(self, holder: Any) -> Sequence[Any]:
        items = tuple(holder.values() if isinstance(holder, dict) else holder)
        if isinstance(holder, tuple):
            return items
        self._slot(LENGTH, holder, None, len(holder))
        if type(holder) is list and len(items) <= _MANY:
            return [self._item(holder, k) for k in range(len(items))]
        if items:
            self._slot(MEMBERS, holder, None, tuple(holder))
        if isinstance(holder, dict) and len(items) > _MANY:
            self._slot("same_items({0}.values(), {2})", holder, None, items)
        elif isinstance(holder, dict):
            return [self._item(holder, key) for key in list(holder)]
        return items

    def _attribute(self, holder: Any, name: str, use: _Use, path: str) -> Any:
        """Guard `holder.name` and return its value, or `_MISSING` if code must run to get it."""
        own = _variables(holder)
        if isinstance(holder, ModuleType | type) and is_library(holder):
            # `numpy.random` is loaded on first use, so it may not be among the variables yet.
            return getattr(holder, name, None) if name == "random" else own.get(name)
        if name in own and not isinstance(holder, type) and not hasattr(type(holder), name):
            return self._slot(ATTRIBUTE, holder, name, own[name])
        found = getattr_static(holder, name, _MISSING)
        is_member = isinstance(found, types.MemberDescriptorType) and hasattr(holder, name)
        if is_member or not (found is _MISSING or hasattr(type(found), "__get__")):
            return self._slot(ATTRIBUTE, holder, name, getattr(holder, name))
        is_own = kind_of(type(found)) == "own"
        if is_own or isinstance(found, FunctionType | classmethod | staticmethod):
            value = getattr(holder, name)
            if not isinstance(value, MethodType):
                return self._slot(ATTRIBUTE, holder, name, value)
            self._slot(f"{ATTRIBUTE}.__func__", holder, name, value.__func__)
            return value
        if isinstance(found, property) and found.fget:
            self._work.append((MethodType(found.fget, holder), _READ, path))
        else:
            if found is _MISSING and not hasattr(holder, "__getattr__"):
                self._slot("hasattr({0}, {1})", holder, name, False)
            self._work += [(holder, use, path), (found, _READ, path)]
        return _MISSING

    def _follow(self, value: Any, steps: Sequence[tuple[str, Any]], use: _Use, path: str) -> None:
        for k, (kind, key) in enumerate(steps):
            if (what := kind_of(type(value))) == "plain" or value is _MISSING:
                return
            last = use if k + 1 == len(steps) else _READ
            if isinstance(value, np.ndarray) and kind == "." and key in _METADATA:
                self.arrays[id(value)] = value
                return
            if kind == "." and isinstance(value, list | dict | set | deque) and key in _WRITERS:
                return
            if type(value) in (list, tuple, dict) and key is EVERY:
                for item in self._items(value):
                    self._follow(item, steps[k + 1 :], use, path)
                return
            is_sequence = type(value) in (list, tuple) and type(key) is int
            if kind == "[]" and (type(value) is dict or is_sequence):
                value, path = self._item(value, key), f"{path}[{key!r}]"
            elif what in ("array", "generator"):
                use, path = _READ, f"{path}.{key}"
                break
            elif kind == "." and what != "own":
                value, path = self._attribute(value, key, last, path), f"{path}.{key}"
            else:
                use = last
                break
        self._work.append((value, use, path))

    def _visit(self, value: Any, use: _Use, path: str) -> None:
        """Record a `value` that is used as a whole, and queue whatever it contains."""
        self.values.append(value)
        if (what := kind_of(type(value))) == "plain" or value is _MISSING:
            return
        if what == "array":
            self.arrays[id(value)] = value
            if not (use.moves or id(value) in use.handed):
                self.read.add(id(value))
            return
        if what == "generator" or (what == "other" and is_unseeded(value, use.is_bare_call)):
            self.generators[path] = value if what == "generator" else None
            return
        use = _MOVED if use.moves or use.handed else _READ
        if (id(value), use.moves) not in self._seen:
            self._seen[id(value), use.moves] = value
            self._work += [(x, use, path) for x in self._parts(value, use, path)]

    def _parts(self, value: Any, use: _Use, path: str) -> Sequence[Any]:
        if isinstance(value, FunctionType):
            return self._function(value, None)
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return self._function(value.__func__, value.__self__)
        if isinstance(value, MethodType | BuiltinMethodType):
            owner = None if isinstance(value.__self__, ModuleType) else value.__self__
            return [getattr(value, "__func__", None), owner]
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, ref):
            return [value()]
        if isinstance(value, ContextVar):
            return [self._slot("{0}.get(None)", value, None, value.get(None))]
        if kind_of(type(value)) == "own":
            return _functions_of(value)
        cls = value if isinstance(value, type) else type(value)
        if not is_library(cls) or (cls is not value and (cls.__dictoffset__ or cls is local)):
            self.escaped.append((value, use, path, set()))
        if isinstance(value, list | tuple | dict | set | frozenset | deque):
            return self._items(value)
        own = _variables(value)
        if isinstance(value, Mapping):  # Such as `os.environ`, which keeps its items in a dict.
            inside = [*own.values()] or gc.get_referents(value)
            return [x for x in inside if isinstance(x, dict | list)]
        return [own.get(name) for name in ("__wrapped__", "func", "pyfunc")]  # As in a decorator.

    def _open(self, holder: Any, use: _Use, path: str, done: set[str]) -> None:
        """Follow each attribute of `holder` that a function may read, and list it in `done`."""
        cls, own = holder if isinstance(holder, type) else type(holder), _variables(holder)
        classes = [x for x in cls.__mro__ if not is_library(x)]
        known = isinstance(holder, ModuleType) and is_library(holder)
        reflects = hasattr(cls, "__getattr__") or not _REFLECTION.isdisjoint(self._names)
        if reflects and not known and type(own) is dict and own is _variables(holder):
            self._slot(LENGTH, own, None, len(own))
        names = own.keys() & self._names if known else set(own).union(*map(vars, classes))
        for name in sorted(names - done, key=str):
            special = name.startswith("__")
            if special:
                wanted = not known and (holder is cls or name not in ("__init__", "__repr__"))
            else:
                wanted = name in self._names or (reflects and not known)
            if wanted:
                done.add(name)
                if not special:
                    self._follow(holder, [(".", name)], use, path)
                for owner in (x for x in classes if name in vars(x)):  # Also for `super()`.
                    x = vars(owner)[name]
                    if isinstance(x := x.fget if isinstance(x, property) else x, FunctionType):
                        self._slot("vars({0})[{1}]", owner, name, vars(owner)[name])
                        method = x if holder is cls else MethodType(x, holder)
                        self._work.append((method, _READ, path))

    def _function(self, fn: FunctionType, owner: Any) -> Sequence[Any]:
        """Follow what a user's function loads. Of a library's function, follow only its closure."""
        code, cells = fn.__code__, dict(zip(fn.__code__.co_freevars, fn.__closure__ or ()))
        if (id(fn), id(owner)) in self._seen:
            return ()
        self._seen[id(fn), id(owner)] = fn, owner
        self.functions.append(fn)
        if is_library(fn):
            return [owner, *map(_contents, cells.values())]
        if code in self._uses.externs:
            return ()
        self._slot(ATTRIBUTE, fn, "__code__", code)
        parameters = code.co_varnames[: code.co_argcount]
        given: dict[str, Any] = {}
        if defaults := fn.__defaults__:
            self._slot(ATTRIBUTE, fn, "__defaults__", defaults)
            given |= dict(zip(parameters[::-1], defaults[::-1]))
        if named := fn.__kwdefaults__:
            self._slot(ATTRIBUTE, fn, "__kwdefaults__", named)
            given |= {name: self._item(named, name) for name in named}
        if owner is not None and parameters:
            given[parameters[0]] = owner
        family = [code]
        for inner in family:  # The list grows as nested functions are found.
            nested = (x for x in inner.co_consts if isinstance(x, CodeType))
            family += [x for x in nested if x not in self._uses.externs]
        seen = {k: x for inner in family for k, x in self._uses.locals.get(inner, {}).items()}
        variables = {name for name, _ in seen}
        for inner in family:
            listed = listing(inner)
            self.codes.add(inner)
            self._names |= listed.attributes | _REFLECTION.intersection(inner.co_names)
            self.stores.update(listed.stores)
            if "globals" in inner.co_names:
                self._work.append((fn.__globals__, _READ, "globals()"))
            for name in listed.imports:
                relative = f"{fn.__globals__.get('__package__')}.{name}".rstrip(".")
                spellings = name, name.partition(".")[0], relative
                self._work += [(sys.modules.get(x), _READ, x) for x in spellings]
            for name, is_global, steps, consumer, targets, bare in listed.loads:
                if is_global:
                    values = [self._item(fn.__globals__, name)]
                elif name in cells and (value := _contents(cells[name])) is not _MISSING:
                    values = [self._slot(CELL, cells[name], name, value)]
                else:
                    values = [x for (n, _), x in seen.items() if n == name and self._by_locals]
                    values.append(given.get(name))
                moves = bool(targets) and variables.issuperset(targets)
                use = _Use(self._uses.handed.get((inner, consumer), ()), moves, bare)
                for value in values:
                    self._follow(value, steps, use, name)
        is_hidden = not parameters or "__class__" in cells  # `*args` or `super()` may hide `self`.
        return [owner] * is_hidden


def _variables(holder: Any) -> Mapping[str, Any]:
    """`vars(holder)` or nothing, without asking a `__getattr__`, which might raise anything."""
    return vars(holder) if type(holder).__dictoffset__ or isinstance(holder, local) else {}


def _functions_of(value: Any) -> list[Any]:
    """The functions that an opdef object, such as an operator, may call while it is traced."""
    if hasattr(type(value), "_traced_functions"):
        return list(value._traced_functions())
    names = attrs.fields_dict(type(value)) if attrs.has(type(value)) else _variables(value)
    return [x for name in names if callable(x := getattr(value, name))]


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def fingerprint(fn: Any, with_values: bool = True) -> str:
    """A digest of the code that `fn` can call and, `with_values`, of the values it closes over."""
    import hashlib  # It loads OpenSSL, which `import opdef` can do without.

    reach = Reach([fn], Uses())
    parts = [_text(x) if is_library(x) else _text(x.__code__) for x in reach.functions]
    if with_values:
        parts += [_text(x.value) for x in reach.slots.values() if "{2}" not in x.template]
        parts += map(_text, reach.values)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _text(value: Any) -> str:
    if isinstance(value, CodeType):  # Its place in a file plays no part.
        return repr((value.co_code, value.co_names, *map(_text, value.co_consts)))
    if isinstance(value, tuple | frozenset | set):
        texts: Iterator[str] = map(_text, value)
        return repr(list(texts) if isinstance(value, tuple) else sorted(texts))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{zlib.crc32(value.tobytes())}"
    if type(value) is dict:
        return _text(tuple(value))
    if isinstance(value, PLAIN):
        return repr(value)
    return str(getattr(value if callable(value) else None, "__name__", type(value).__name__))
