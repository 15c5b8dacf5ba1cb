"""The thin layer under the launch code. A GPU implements it, and so does the emulator."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from topi.backend import Array, Place


class Buffer(NamedTuple):
    """What a launch may touch. Only the emulator checks it."""

    place: Place
    itemsize: int
    writable: bool


class GridCall(NamedTuple):
    """A function from `Device.load`, and its grid."""

    function: Any
    blocks: int
    threads: int
    buffers: Sequence[Buffer]


class Device(ABC):
    """The methods with no docstring of their own are as in `Backend`."""

    arrays: Any  # NumPy or CuPy.

    @abstractmethod
    def require(self) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]: ...

    def capturing(self) -> bool:
        return False

    def slow_float64(self) -> bool:
        """Whether float64 sums would hold a scan back from the speed of this GPU's memory."""
        return False

    def plain_context(self, inputs: Sequence[Any], out: Any) -> Hashable:
        return None

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def load(self, source: str) -> Any:
        """Compile `source`, and return its `kernel` function."""

    @abstractmethod
    def queue(self) -> Any:
        """Where this thread's work goes now. What is put on one queue runs in order."""

    @abstractmethod
    def zero(self, queue: Any, address: int, nbytes: int) -> None:
        """Put on `queue` the clearing of `nbytes` at `address`."""

    @abstractmethod
    def launch(
        self, queue: Any, call: GridCall, words: "array[int]", arrays: Sequence[Array]
    ) -> None:
        """Start a kernel, whose one argument is a struct with the bytes of `words`."""
