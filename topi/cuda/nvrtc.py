"""CUDA source to machine code. This needs NVRTC, but no driver and no device."""

import re
from typing import Any, NamedTuple

from topi.errors import DispatchError
from topi.util import disk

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
    """NVRTC's output. `image` is a cubin or PTX, and `log` has warnings and register counts."""

    image: bytes
    log: str

    @property
    def usage(self) -> str:
        """The kernel's registers and memory, in words. For PTX the driver decides them."""
        words = "registers", "bytes smem", "bytes stack frame", "bytes spill stores"
        counts = (re.findall(rf"(\d+) {what}", self.log) or [0] for what in words)
        registers, shared, local, spilled = (found[0] for found in counts)
        memory = f"{shared} bytes shared, {local} local and {spilled} spilled"
        return f"{registers} registers, {memory}" if registers else "the driver assigns registers"


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DispatchError(
            f"the cuda target needs CuPy, which cannot be imported ({error}): {INSTALL}"
        ) from error
    return cupy


def compile_for(source: str, arch: str) -> Compiled:
    """Compile for a compute capability, such as "90", or find the result in the disk cache.

    A GPU that is newer than NVRTC gets PTX for an earlier one, which its driver finishes.
    """
    nvrtc = import_cupy().cuda.nvrtc
    try:
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
    except (RuntimeError, OSError) as error:
        raise DispatchError(
            f"the cuda target needs NVRTC, which cannot be loaded ({error}): {INSTALL}"
        ) from error
    try:
        nearest = _nearest_known(nvrtc, int(arch))
        kind, read = ("sm", nvrtc.getCUBIN) if nearest == int(arch) else ("compute", nvrtc.getPTX)
        options = (f"--gpu-architecture={kind}_{nearest}", *_OPTIONS)

        def log_and_image() -> bytes:
            nvrtc.compileProgram(program, options)
            log = nvrtc.getProgramLog(program).replace("\0", "")
            # CuPy takes the file's last byte for a string's terminator, and drops it.
            return b"%b\0%b\0" % (log.encode(), read(program))

        entry = disk.cached("cubin", (nvrtc.getVersion(), options, source), log_and_image)
        remarks, _, image = entry.partition(b"\0")
        return Compiled(image, remarks.decode())
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise DispatchError(f"NVRTC cannot compile a kernel for sm_{arch}:\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)


def _nearest_known(nvrtc: Any, arch: int) -> int:
    """The newest architecture that NVRTC knows and whose code a GPU of `arch` can run."""
    known: tuple[int, ...] = nvrtc.getSupportedArchs()
    if arch < min(known):
        major = nvrtc.getVersion()[0]
        advice = "; install opdef[cuda12] in place of opdef[cuda13]" * (major > 12)
        raise DispatchError(
            f"this GPU is sm_{arch}, and CUDA {major} needs sm_{min(known)} or newer{advice}"
        )
    return max(x for x in known if x <= arch)
