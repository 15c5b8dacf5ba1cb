"""The emulator as a `Device`: its memory is NumPy's, and a launch has ended when it returns."""

import ctypes
from array import array
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from topi.backend import Array
from topi.cuda.device import Buffer, Device, GridCall
from topi.cuda.emulator.build import KernelLibrary, machine
from topi.errors import OpdefError

_seed: ContextVar[int] = ContextVar("seed", default=0)


class EmulatorError(OpdefError, RuntimeError):
    """A kernel made a bad access, raced or deadlocked."""


@contextmanager
def schedule(seed: int) -> Iterator[None]:
    """Within this context, threads and blocks run in the order that `seed` gives."""
    token = _seed.set(seed % 2**64)
    try:
        yield
    finally:
        _seed.reset(token)


class Emulator(Device):
    arrays = np

    def require(self) -> None:
        machine()

    def synchronize(self) -> None:
        """Nothing is ever under way."""

    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]:
        return nullcontext()

    def address(self, array: Array) -> int:
        address: int = array.__array_interface__["data"][0]
        return address

    def load(self, source: str) -> KernelLibrary:
        return KernelLibrary(source)

    def queue(self) -> int:
        """The seed of the schedule."""
        return _seed.get()

    def zero(self, queue: int, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def launch(
        self, queue: int, call: GridCall, words: "array[int]", arrays: Sequence[Array]
    ) -> None:
        library, blocks, threads, buffers = call
        regions = array("Q", [word for buffer in buffers for word in _region(buffer, arrays)])
        pointers = library.address, words.buffer_info()[0], regions.buffer_info()[0]
        fault = machine()[0].emu_run(*pointers, len(buffers), blocks, threads, queue)
        if fault:
            raise EmulatorError(f"{fault.decode()} (schedule {queue})")


def _region(buffer: Buffer, arrays: Sequence[Array]) -> tuple[int, int, int, int]:
    """Mirrors `Region` in machine.h."""
    place = buffer.place
    owner = arrays[place.array]
    low, high = byte_bounds(owner)
    if owner.flags.c_contiguous:
        low, high = low + place.offset, min(high, low + place.offset + place.nbytes)
    return low, max(high - low, 0), buffer.itemsize, buffer.writable
