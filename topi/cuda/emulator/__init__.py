"""Runs the unchanged CUDA source on the CPU, under a hostile scheduler, and checks every access."""

import ctypes
from array import array
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from numpy.lib.array_utils import byte_bounds

from topi.backend import Array, Place
from topi.cuda.backend import CudaBackend, GridCall, Words
from topi.cuda.emulator.build import KernelLibrary, machine
from topi.errors import OpdefError
from topi.util.scopes import setting

_seed: ContextVar[int] = ContextVar("seed", default=0)


class EmulatorError(OpdefError, RuntimeError):
    """A kernel made a bad access, raced or deadlocked."""


def schedule(seed: int) -> AbstractContextManager[None]:
    """Within this context, threads and blocks run in the order that `seed` gives."""
    return setting(_seed, seed % 2**64)


class Emulator(CudaBackend):
    """The CUDA back end on the CPU. It uses NumPy arrays, and its launches are synchronous."""

    def require(self) -> None:
        machine()

    def machine(self) -> str:
        return "emulator"

    def load(self, source: str) -> KernelLibrary:
        return KernelLibrary(source)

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
        pointers = library.address, words.buffer_info()[0], regions.buffer_info()[0]
        launch = array("Q", [*pointers, len(regions) // 4, blocks, threads, queue])
        if fault := machine()[0].emu_run(ctypes.c_void_p(launch.buffer_info()[0])):
            raise EmulatorError(f"{fault.decode()} (schedule {queue})")


def _span(place: Place, arrays: Sequence[Array]) -> tuple[int, int]:
    """Return the address and the size of the memory that `place` covers."""
    owner = arrays[place.array]
    low, high = byte_bounds(owner)
    if owner.flags.c_contiguous:
        low, high = low + place.offset, min(high, low + place.offset + place.nbytes)
    return low, max(high - low, 0)
