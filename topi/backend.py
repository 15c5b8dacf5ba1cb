"""What the runtime asks of a back end: memory, and kernels bound to sizes and run in sequence."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topi.ir.dtypes import DType
from topi.lowering.kernels import Kernel

# A NumPy array, or on a GPU a CuPy array.
Array: TypeAlias = Any

_compiled = 0


def compile_count() -> int:
    """The number of kernels compiled so far in this process."""
    return _compiled


def count_compile() -> None:
    global _compiled
    _compiled += 1


class Place(NamedTuple):
    """`nbytes` of memory, `offset` bytes past the first element of array number `array`.

    Only the arena has offsets other than 0. A strided input's `nbytes` means nothing.
    """

    array: int
    offset: int
    nbytes: int


class Launch(NamedTuple):
    """A kernel with its parameters, its operands, and uninitialised scratch memory."""

    kernel: Kernel
    parameters: Sequence[int]
    operands: Sequence[Place]
    scratch: Place


class Backend(ABC):
    """The defaults are for host memory, held in NumPy arrays."""

    kind: str  # "generic", "cpu" or "cuda": what `trace.bound_to` names.
    on_host = True  # Whether its arrays are NumPy's.
    strided = True  # Whether kernels read strided inputs where they lie. If not, they get copies.
    unaligned = False  # Whether they read inputs that are not aligned to their element size.
    transposes = False  # Whether a loop reads well what is contiguous along it but not across it.

    @abstractmethod
    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        """A function `run(*arrays)` that runs `launches` in order, for any thread to call.

        It is made once per set of sizes, and should cost a few microseconds a launch once the
        kernels are compiled. The arrays may differ from call to call. On any back end a 0-d input
        may be a NumPy array, whose value then travels with the launch.
        """

    @abstractmethod
    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        """The code that `bind` would compile. This needs no device."""

    def scratch_bytes(self, kernel: Kernel, parameters: Sequence[int]) -> int:
        return 0

    def require(self) -> None:  # noqa: B027
        """Raise a `DispatchError` that says what to do, unless kernels can run here."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the kernels launched so far."""

    def capturing(self) -> bool:
        """Whether launches are being recorded, to be run again later on the same addresses."""
        return False

    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]:
        """Make current the device and stream that the caller's `arrays` belong to.

        Entered around each call when not `on_host`. Its value names that device and stream, and
        arenas and constants are kept per value.
        """
        return nullcontext()

    def plain_context(self, inputs: Sequence[Any], out: Any) -> Hashable:
        """The value of `context`, for device arrays that need no switch and no `adopt`.

        None for any others.
        """
        return None

    def adopt(self, array: Any) -> tuple[Array, bool]:
        """A view of a DLPack producer on this back end's device, and whether it may be written."""
        view = np.from_dlpack(array)
        return view, view.flags.writeable

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        """A C-contiguous host array (a constant, or a scalar input) on the device."""
        return array

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.empty(shape, dtype)

    def address(self, array: Array) -> int:
        """Where the first element of `array` lies."""
        address: int = array.__array_interface__["data"][0]
        return address

    def overlap(self, a: Array, b: Array) -> bool:
        """Whether the memory ranges of two arrays meet."""
        return np.may_share_memory(a, b)
