"""Builds with g++ the emulator's machine (its scheduler and memory checker), and kernels."""

import _ctypes
import ctypes
import itertools
import platform
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from topi.errors import DispatchError
from topi.util import disk

_HERE = Path(__file__).parent
_COMMON = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-w")
_KERNEL = (
    *("-O0", "-nostdlib", "-fvisibility=hidden", "-fno-plt", "-fno-exceptions"),
    *("-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-ffp-contract=off"),
    # The compiler calls a hook before each access. memory.cpp has the hooks, not the sanitizer.
    "-fsanitize=thread",
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
)
_MACHINE = ("-O2", "-fcf-protection=none", "-Wl,-Bsymbolic", "-Wl,-soname,libopdef_emulator.so")

# The loader knows a library by its path, so no two may share one.
_numbers = itertools.count()


def _compiler() -> str:
    found = shutil.which("g++")
    if found is None:
        raise DispatchError("the CUDA emulator needs g++ 11 or newer on the PATH: install it")
    return found


@cache
def _toolchain(compiler: str) -> str:
    """A digest of what shapes every build: g++, the C library, and the emulator's own sources."""
    version = subprocess.run([compiler, "-v"], capture_output=True, check=False).stderr
    sources = [path.read_bytes() for path in sorted([*_HERE.glob("*.h"), *_HERE.glob("*.cpp")])]
    return disk.digest((version, platform.libc_ver(), _COMMON, _MACHINE, _KERNEL, *sources))


def _build(folder: str, inputs: Sequence[str], source: str = "") -> Path:
    """Build a shared library in `folder` with g++ arguments `inputs`, or take it from the cache."""
    library, compiler = Path(folder, f"{next(_numbers)}.so"), _compiler()

    def run() -> bytes:
        command = [compiler, *_COMMON, *inputs, "-o", str(library)]
        result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if result.returncode:
            raise DispatchError(f"g++ cannot build for the CUDA emulator:\n{result.stderr}")
        return library.read_bytes()

    library.write_bytes(disk.cached("emulator", (_toolchain(compiler), source), run))
    return library


@cache
def machine() -> tuple[ctypes.PyDLL, bytes]:
    """The scheduler and memory checker as a loaded library, and that library's bytes.

    Calls hold the GIL, since there is one machine for all threads.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = _build(folder, [*_MACHINE, *map(str, sorted(_HERE.glob("*.cpp")))])
        library = ctypes.PyDLL(str(path))
        library.emu_run.restype = ctypes.c_char_p
        return library, path.read_bytes()


class KernelLibrary:
    """A kernel built for the machine. It is unloaded when nothing refers to it."""

    def __init__(self, source: str) -> None:
        before, after = ((_HERE / name).read_text("utf-8") for name in ("builtins.h", "entry.h"))
        with tempfile.TemporaryDirectory() as folder:
            # The loader finds the machine by its soname, among the libraries that it has loaded.
            link = Path(folder, "machine.so")
            link.write_bytes(machine()[1])
            arguments = [*_KERNEL, "-x", "c++", "-", "-x", "none", str(link), "-lm"]
            library = ctypes.CDLL(str(_build(folder, arguments, before + source + after)))
        self.address = ctypes.addressof(ctypes.c_char.in_dll(library, "emu_program"))
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
