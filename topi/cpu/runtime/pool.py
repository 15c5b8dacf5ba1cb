"""Loads the runtime, and turns a sequence of launches into a built-in function of NumPy arrays."""

import ctypes
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_void_p, py_object
from functools import cache
from typing import Any, Self

import llvmlite.binding as llvm

from topi.cpu.llvm import machine
from topi.cpu.runtime import threads
from topi.cpu.runtime.native import POOL_WORDS, source
from topi.util.signals import aside

_METH_FASTCALL = 0x80


class Script(bytearray):
    """The launches, as `opdef_run` reads them. It keeps their machine code alive."""

    codes: object

    @classmethod
    def of(cls, launches: Iterable[Any], codes: object, releases_gil: bool) -> Self:
        script = cls(array("q", [0, releases_gil, *launches, 0]))
        script.codes = codes
        return script

    def stop(self) -> None:
        """Make every run of this script end soon, with its work unfinished."""
        self[0] = 1


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


def interruptible(script: Script) -> Callable[..., None]:
    """Return a function that runs `script`, and stops at once on Ctrl-C or a like signal."""

    def run(*arrays: Any) -> None:
        own = Script(script)
        own.codes = script.codes
        kernels = entry()(own)
        aside(lambda: own[0] or kernels(*arrays), "opdef", own.stop)

    return run


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Set the kernels' float mode within the block. XLA's threads, for one, flush subnormals."""
    swap = _mode_swapper()
    before = swap(0)
    try:
        yield
    finally:
        swap(before)


@cache
def _mode_swapper() -> Callable[[int], int]:
    address = _loaded().function("opdef_swap_mode")
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)


@cache
def entry() -> Callable[[Script], Callable[..., object]]:
    """Load the runtime, which kernels need, and return a maker of functions from `Script`s."""
    method = _MethodDef(b"kernels", _loaded().function("opdef_run"), _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(py_object(method))  # The functions only point to it.
    prototype = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)
    new, address = prototype(("PyCFunction_NewEx", ctypes.pythonapi)), ctypes.addressof(method)
    return lambda script: new(address, script, None)


@machine.uses_llvm
@cache
def _loaded() -> machine.Code:
    text = source(machine.host().triple)
    for name in re.findall(r"^declare \w+ @(Py\w+)", text, re.M):
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], c_void_p).value)
    code = machine.host().load(text)
    limit, pool = code.variable("opdef_thread_limit"), code.variable("opdef_pool")
    ctypes.c_int64.from_address(limit).value = ctypes.addressof(threads.limit)
    if hasattr(os, "register_at_fork"):  # A child has no workers.
        os.register_at_fork(after_in_child=lambda: ctypes.memset(pool, 0, 8 * POOL_WORDS))
    for name in ("opdef_await", "opdef_share", "opdef_scratch"):
        llvm.add_symbol(name, code.function(name))
    for forever in (code, threads.limit):  # Workers outlive the interpreter's modules.
        ctypes.pythonapi.Py_IncRef(py_object(forever))
    return code
