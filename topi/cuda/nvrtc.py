"""CUDA source to machine code. This needs NVRTC, but no driver and no device."""

from typing import Any, NamedTuple

from topi.errors import DispatchError

INSTALL = "install opdef[cuda13], or opdef[cuda12] for a CUDA 12 driver"

# CuPy's RawKernel would add -ftz=true after these, and so flush subnormals: hence our own compile.
_OPTIONS = (
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--ptxas-options=-v",
    # Generated code may leave a constant unread, or compare an unsigned value with zero.
    "--diag-suppress=177,186",
)


class Compiled(NamedTuple):
    """`log` has any warnings, and the registers, shared memory and spills."""

    cubin: bytes
    log: str


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DispatchError(
            f"the cuda target needs CuPy, which cannot be imported ({error}): {INSTALL}"
        ) from error
    return cupy


def compile_cubin(source: str, arch: str) -> Compiled:
    """Compile for a compute capability, such as "90"."""
    nvrtc = import_cupy().cuda.nvrtc
    try:
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
    except (RuntimeError, OSError) as error:
        raise DispatchError(
            f"the cuda target needs NVRTC, which cannot be loaded ({error}): {INSTALL}"
        ) from error
    try:
        nvrtc.compileProgram(program, (f"--gpu-architecture=sm_{arch}", *_OPTIONS))
        # CuPy takes the file's last byte for a string's terminator, and drops it.
        return Compiled(nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise DispatchError(f"NVRTC cannot compile a kernel for sm_{arch}:\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)
