"""What the bytecode of a function loads, such as `cfg.layers[0].w`, and what consumes each load."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from topi.util import trees

EVERY = object()  # The key of `items[i]`, where `i` is a variable.

_LOCALS = ("LOAD_FAST", "LOAD_DEREF")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_STORES = ("STORE_FAST", "STORE_DEREF")
_ITERATORS = {"zip", "enumerate", "reversed", "items", "values"}


class Load(NamedTuple):
    """A load of the variable `name`, followed by `steps`: (".", attribute) or ("[]", key).

    `consumer` numbers the instruction that takes the value. If that only assigns the value or loops
    over it, `targets` are the local variables that get it.
    """

    name: str
    is_global: bool
    steps: tuple[tuple[str, Any], ...]
    consumer: int
    targets: tuple[str, ...]
    is_bare_call: bool  # Whether the value is called with no arguments.


class _Instruction(NamedTuple):
    name: str
    value: Any
    effect: int  # On the depth of the stack.
    offset: int


class Listing:
    """What one code object names: the variables it loads and stores, attributes, and imports."""

    def __init__(self, code: CodeType) -> None:
        self._all = every = list(_instructions(code))
        strings = (x for x in trees.leaves(code.co_consts) if isinstance(x, str))  # For `getattr`.
        self.attributes = {*strings, *(x.value for x in every if x.name in _ATTRIBUTES)}
        self.imports = [x.value for x in every if x.name == "IMPORT_NAME"]
        self.stores = [x.value for x in every if x.name.startswith("STORE_")]
        starts = (k for k, x in enumerate(every) if x.name.startswith((*_LOCALS, *_GLOBALS)))
        self.loads = list(map(self._load, starts))
        for load in self.loads:  # The loop over `zip(a, b)` is a loop over `a` and over `b`.
            if (load.steps[-1][1] if load.steps else load.name) in _ITERATORS:
                targets = self._targets(load.consumer + 1)
                self.loads = [
                    x._replace(targets=targets) if x.consumer == load.consumer else x
                    for x in self.loads
                ]

    def running(self, offset: int) -> int:
        """The number of the instruction that a frame with this `f_lasti` is in."""
        return sum(x.offset <= offset for x in self._all) - 1

    def _load(self, start: int) -> Load:
        every, steps, k = self._all, [], start + 1
        while True:
            name, value = every[k][:2]
            if name in _ATTRIBUTES[:2]:
                steps.append((".", value))
            elif name.startswith((*_CONSTANTS, *_LOCALS)) and every[k + 1].name == "BINARY_SUBSCR":
                steps.append(("[]", value if name in _CONSTANTS else EVERY))
                k += 1
            else:
                break
            k += 1
        consumer, depth = k, every[k].effect
        while depth > 0 and consumer + 1 < len(every):
            consumer += 1
            depth += every[consumer].effect
        bare = every[consumer][:2] == ("CALL", 0)
        is_global = every[start].name in _GLOBALS
        return Load(every[start].value, is_global, (*steps,), consumer, self._targets(k), bare)

    def _targets(self, k: int) -> tuple[str, ...]:
        """Name the variables that instruction `k` onward assigns; none if one is set elsewhere."""
        names, wanted = [], 1
        for x in self._all[k:]:
            if x.name == "UNPACK_SEQUENCE":
                wanted += x.value - 1
            elif x.name in _STORES and self.stores.count(x.value) == 1:
                names.append(x.value)
                if len(names) == wanted:
                    return tuple(names)
            elif x.name not in ("GET_ITER", "FOR_ITER"):
                break
        return ()


listing = lru_cache(maxsize=1024)(Listing)


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """The bytecode, with the differences between versions of Python evened out."""
    precall = None
    for x in dis.get_instructions(code):
        name, effect = x.opname, dis.stack_effect(x.opcode, x.arg, jump=False)
        if name == "PRECALL":  # Python 3.11 splits a call in two.
            precall = x.offset, effect
        elif name == "CALL" and precall:
            yield _Instruction(name, x.arg, effect + precall[1], precall[0])
        elif name.count("_FAST") == 2:  # Python 3.13 joins two loads or stores.
            kinds = (word for word in name.split("_") if word in ("LOAD", "STORE"))
            for kind, variable in zip(kinds, x.argval):
                yield _Instruction(f"{kind}_FAST", variable, 1 if kind == "LOAD" else -1, x.offset)
        elif name not in ("EXTENDED_ARG", "NOP", "KW_NAMES", "NOT_TAKEN"):
            name = "BINARY_SUBSCR" if (name, x.argrepr) == ("BINARY_OP", "[]") else name
            yield _Instruction(name, x.argval, effect, x.offset)
