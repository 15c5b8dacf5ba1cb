"""Runs the unchanged CUDA source on the CPU, under a hostile scheduler, and checks every access.

g++ builds the machine, which is the scheduler and the memory checker, and a library per kernel.
"""

import _ctypes
import ctypes
import platform
import shutil
import subprocess
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from numpy.lib.array_utils import byte_bounds

from topi.backend import Array, Place
from topi.cuda.backend import CudaBackend, GridCall, Words
from topi.errors import DispatchError, OpdefError
from topi.util import disk, setting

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
_seed: ContextVar[int] = ContextVar("seed", default=0)


class EmulatorError(OpdefError, RuntimeError):
    """A kernel made a bad access, raced or deadlocked."""


def schedule(seed: int) -> AbstractContextManager[None]:
    """Within this context, threads and blocks run in the order that `seed` gives."""
    return setting(_seed, seed % 2**64)


class Emulator(CudaBackend):
    """The CUDA back end on the CPU. It uses NumPy arrays, and its launches are synchronous."""

    def require(self) -> None:
        _machine()

    def machine(self) -> str:
        return "emulator"

    def load(self, source: str) -> ctypes.CDLL:
        """Build a kernel's library, which is unloaded when nothing refers to it."""
        source = (_HERE / "builtins.h").read_text("utf-8") + source
        with tempfile.TemporaryDirectory() as folder:
            # The loader finds the machine by its soname, among the libraries that it has loaded.
            link = Path(folder, "machine.so")
            link.write_bytes(_machine()[1])
            arguments = [*_KERNEL, "-x", "c++", "-", "-x", "none", str(link), "-lm"]
            library = ctypes.CDLL(str(_build(folder, arguments, source)))
        weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
        return library

    def queue(self) -> int:
        """Return the seed that orders the threads, which stands in for a GPU's stream."""
        return _seed.get()

    def zero(self, queue: int, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def launch(self, queue: int, call: GridCall, words: Words, arrays: Sequence[Array]) -> None:
        library, blocks, threads, (kernel, _, operands, scratch) = call
        regions = array("Q")  # A `Region` of machine.h for each buffer.
        for k, (place, dtype) in enumerate(zip(operands, kernel.operands)):
            regions.extend([*_span(place, arrays), dtype.itemsize, k in kernel.written])
        if scratch.nbytes:
            regions.extend([*_span(scratch, arrays), 4, True])
        program = ctypes.addressof(ctypes.c_char.in_dll(library, "emu_program"))
        pointers = program, words.buffer_info()[0], regions.buffer_info()[0]
        launch = array("Q", [*pointers, len(regions) // 4, blocks, threads, queue])
        if fault := _machine()[0].emu_run(ctypes.c_void_p(launch.buffer_info()[0])):
            raise EmulatorError(f"{fault.decode()} (schedule {queue})")


def _span(place: Place, arrays: Sequence[Array]) -> tuple[int, int]:
    """Return the address and the size of the memory that `place` covers."""
    owner = arrays[place.array]
    low, high = byte_bounds(owner)
    if owner.flags.c_contiguous:
        low, high = low + place.offset, min(high, low + place.offset + place.nbytes)
    return low, max(high - low, 0)


@cache
def _toolchain(compiler: str) -> str:
    """A digest of what shapes every build: g++, the C library, and the emulator's own sources."""
    version = subprocess.run([compiler, "-v"], capture_output=True, check=False).stderr
    sources = disk.digest_of_files([*_HERE.glob("*.h"), *_HERE.glob("*.cpp")])
    return disk.digest((version, platform.libc_ver(), _COMMON, _MACHINE, _KERNEL, sources))


def _build(folder: str, inputs: Sequence[str], source: str = "") -> Path:
    """Build a shared library in `folder` with g++ arguments `inputs`, or take it from the cache."""
    if (compiler := shutil.which("g++")) is None:
        raise DispatchError("the CUDA emulator needs g++ 11 or newer on the PATH: install it")
    key = _toolchain(compiler), source
    library = Path(folder, f"{disk.digest(key)}.so")  # The loader knows a library by its path.

    def run() -> bytes:
        command = [compiler, *_COMMON, *inputs, "-o", str(library)]
        result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if result.returncode:
            raise DispatchError(f"g++ cannot build for the CUDA emulator:\n{result.stderr}")
        return library.read_bytes()

    library.write_bytes(disk.cached("emulator", key, run))
    return library


@cache
def _machine() -> tuple[ctypes.PyDLL, bytes]:
    """The scheduler and memory checker as a loaded library, and that library's bytes.

    Calls hold the GIL, since there is one machine for all threads.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = _build(folder, [*_MACHINE, *map(str, sorted(_HERE.glob("*.cpp")))])
        library = ctypes.PyDLL(str(path))
        library.emu_run.restype = ctypes.c_char_p
        return library, path.read_bytes()
