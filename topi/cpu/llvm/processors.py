"""The two functions of the runtime that need a processor's own instructions, as LLVM IR.

`spin.pause` goes in a loop that waits. `swap.mode` sets the floating-point mode of the calling
thread, and returns the mode that it had. Mode 0 keeps subnormals and rounds to nearest.
"""

_FUNCTIONS = """
define internal void @spin.pause() nounwind {{
  {}
  ret void
}}
define internal i64 @swap.mode(i64 %mode) nounwind {{
  {}
}}
"""

# MXCSR is 0x1F80 by default. Its six lowest bits only record exceptions, and are left as they are.
_X86_MODE = """%slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %old = load i32, ptr %slot
  %flags = and i32 %old, 63
  %default = or i32 %flags, u0x1F80
  %changes = trunc i64 %mode to i32
  %new = xor i32 %default, %changes
  store i32 %new, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  %had = xor i32 %old, %default
  %before = zext i32 %had to i64
  ret i64 %before"""

_ARM_MODE = """%before = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret i64 %before"""

_BODIES = {
    "x86_64": ("call void @llvm.x86.sse2.pause()", _X86_MODE),
    "aarch64": ("call void @llvm.aarch64.isb(i32 15)", _ARM_MODE),
}


def functions(triple: str) -> str:
    """Both functions for `triple`. On any other architecture they do nothing."""
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    return _FUNCTIONS.format(*_BODIES.get(architecture, ("", "ret i64 0")))
