"""Loads runtime.ll, and turns a sequence of launches into one built-in function of NumPy arrays."""

import ctypes
import os
import re
import threading
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Self

import llvmlite.binding as llvm

from topi.cpu import machine, threads

_SOURCES = ("runtime.ll", "scratch.ll")
_METH_FASTCALL = 0x80
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}


class Script(bytearray):
    """The launches, as runtime.ll reads them. It keeps their machine code alive."""

    codes: list[machine.Code]

    @classmethod
    def of(cls, launches: Sequence[int], codes: list[machine.Code], releases_gil: bool) -> Self:
        script = cls(array("q", [0, releases_gil, *launches, 0]))
        script.codes = codes
        return script

    @property
    def stopped(self) -> bool:
        return bool(self[0])

    def stop(self) -> None:
        """Make every run of this script end soon, with its work unfinished."""
        self[0] = 1


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def source(triple: str) -> str:
    pause = _PAUSES.get(triple.split("-")[0].replace("arm64", "aarch64"), "")
    text = "".join(files("topi.cpu").joinpath(name).read_text("utf-8") for name in _SOURCES)
    text = text.replace("@sched_yield", "@SwitchToThread") if "windows" in triple else text
    return f"{text}\ndefine internal void @pause() nounwind {{\n  {pause}\n  ret void\n}}\n"


def interruptible(script: Script) -> Callable[..., None]:
    """A function that runs `script`, and that a signal handler's exception ends at once.

    Python handles signals on the main thread, and not while that is in native code. So it hands the
    work to another thread, and waits.
    """

    def run(*arrays: Any) -> None:
        own = Script(script)
        own.codes = script.codes
        kernels, errors, done = entry()(own), [], threading.Event()

        def work() -> None:
            try:
                if not own.stopped:
                    kernels(*arrays)
            except MemoryError as error:
                errors.append(error)
            finally:
                done.set()

        thread = threading.Thread(target=work, name="opdef")
        try:
            # Once the interpreter has begun to exit, no thread can be started.
            main = threading.main_thread()
            (thread.start if threading.current_thread() is main and main.is_alive() else work)()
            while not done.wait(0.1):  # On Windows no signal ends a wait.
                pass
        finally:
            own.stop()
            if thread.ident is not None:
                done.wait()
        if errors:
            raise errors.pop()

    return run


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
    if hasattr(os, "register_at_fork"):  # A child has no workers.
        os.register_at_fork(after_in_child=lambda: ctypes.memset(pool, 0, size))
    for name in ("opdef_await", "opdef_scratch"):
        llvm.add_symbol(name, code.function(name))
    method = _MethodDef(b"kernels", code.function("opdef_run"), _METH_FASTCALL, None)
    for forever in (code, method, threads.limit):  # Workers outlive the interpreter's modules.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(forever))
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new, address = prototype(("PyCFunction_NewEx", ctypes.pythonapi)), ctypes.addressof(method)
    return lambda script: new(address, script, None)
