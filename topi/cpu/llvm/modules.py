"""Whole functions of LLVM IR from Python functions, and several of them as one module."""

import re
from collections.abc import Callable, Iterable

from topi.cpu.llvm.builder import POINTER, Builder, Value
from topi.cpu.llvm.memory import Array
from topi.ir import INT64

_DECLARATION = re.compile(r"^declare .*?@([\w.]+)\(.*\n", re.M)


def defining(header: str) -> Callable[[Callable[..., Value | None]], str]:
    """A decorator that turns `body(b, *parameters)` into the IR of the function with this header.

    An `i64` parameter is a `Value`, and a `ptr` is an `Array` of int64 words.
    """

    def source(body: Callable[..., Value | None]) -> str:
        b, types = Builder(), re.findall("ptr|i64", header.partition("(")[2])
        given = (Value(b, f"%{k}", POINTER if x == "ptr" else INT64) for k, x in enumerate(types))
        result = body(b, *(Array(x, INT64) if x.dtype == POINTER else x for x in given))
        return b.module(f"define {header} nounwind", result)

    return source


def linked(modules: Iterable[str]) -> str:
    """Join IR `modules` into one, which declares each function once, and none that it defines."""
    text = "".join(modules)
    known = set(re.findall(r"^define .*?@([\w.]+)\(", text, re.M))

    def once(declaration: re.Match[str]) -> str:
        repeated = declaration[1] in known
        known.add(declaration[1])
        return "" if repeated else declaration[0]

    return _DECLARATION.sub(once, text)
