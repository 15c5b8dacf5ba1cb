"""The two functions of the runtime that need a processor's own instructions, as LLVM IR."""

from topi.cpu.llvm.builder import INT32, Builder, Value
from topi.cpu.llvm.memory import Array
from topi.cpu.llvm.modules import defining
from topi.ir.dtypes import INT64

_PAUSES = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.isb(i32 15)"}


def swap_mode(b: Builder, mode: Value | int) -> Value:
    """Set the floating-point mode of the calling thread, and return the mode that it had.

    Mode 0 keeps subnormals and rounds to nearest.
    """
    before: Value = b.call("swap.mode", b.const(0), b.const(mode))
    return before


def functions(triple: str) -> str:
    """Return the IR of `swap.mode` and `spin.pause`. Both do nothing except on x86 and Arm."""
    architecture = triple.split("-")[0].replace("arm64", "aarch64")

    @defining("internal void @spin.pause()")
    def pause(b: Builder) -> None:
        if architecture in _PAUSES:
            b.line(f"call void {_PAUSES[architecture]}")

    @defining("internal i64 @swap.mode(i64)")
    def swap(b: Builder, mode: Value) -> Value:
        before = b.const(0)
        if architecture == "aarch64":
            before = b.call("llvm.aarch64.get.fpcr", mode)
            b.call("llvm.aarch64.set.fpcr", None, mode)
        elif architecture == "x86_64":
            register = Array.local(b, INT32, 1)
            b.call("llvm.x86.sse.stmxcsr", None, register.pointer)
            # MXCSR is 0x1F80 by default. Its six lowest bits only record exceptions, and are kept.
            default = register.load(0) & 63 | 0x1F80
            before = (register.load(0) ^ default).astype(INT64)
            register.store(0, default ^ mode.astype(INT32))
            b.call("llvm.x86.sse.ldmxcsr", None, register.pointer)
        return before

    return pause + swap
