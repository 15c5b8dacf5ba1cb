"""Loads runtime.ll, and turns a sequence of launches into one built-in function of NumPy arrays."""

import ctypes
import os
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import llvmlite.binding as llvm

from topi.cpu import machine, threads

_METH_FASTCALL = 0x80
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}


class Script(bytes):
    """The launches, as runtime.ll reads them. It keeps their machine code alive."""

    codes: list[machine.Code]


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def source(triple: str) -> str:
    pause = _PAUSES.get(triple.split("-")[0].replace("arm64", "aarch64"), "")
    text = files("topi.cpu").joinpath("runtime.ll").read_text(encoding="utf-8")
    return f"{text}\ndefine internal void @pause() nounwind {{\n  {pause}\n  ret void\n}}\n"


def entry() -> Callable[[Script], Callable[..., object]]:
    """The maker of built-in functions. Kernels can be loaded once this has been called."""
    with machine.lock:
        return _entry()


@cache
def _entry() -> Callable[[Script], Callable[..., object]]:
    text = source(machine.host().triple)
    for name in re.findall(r"^declare \w+ @(Py\w+)", text, re.M):
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    code = machine.host().load(text)

    def word(name: str) -> ctypes.c_int64:
        return ctypes.c_int64.from_address(code.variable(name))

    word("opdef_thread_limit").value = ctypes.addressof(threads.limit)
    word("opdef_data_offset").value = object.__basicsize__
    pool, size = ctypes.addressof(word("opdef_pool")), word("opdef_pool_bytes").value
    os.register_at_fork(after_in_child=lambda: ctypes.memset(pool, 0, size))  # It has no workers.
    llvm.add_symbol("opdef_await", code.function("opdef_await"))
    method = _MethodDef(b"kernels", code.function("opdef_run"), _METH_FASTCALL, None)
    for forever in (code, method, threads.limit):  # Workers outlive the interpreter's modules.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(forever))
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new, address = prototype(("PyCFunction_NewEx", ctypes.pythonapi)), ctypes.addressof(method)
    return lambda script: new(address, script, None)
