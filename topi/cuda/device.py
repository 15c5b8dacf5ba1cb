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


class Device(ABC):
    """`require`, `synchronize`, `context` and `address` are as in `Backend`."""

    arrays: Any  # NumPy or CuPy.

    @abstractmethod
    def require(self) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]: ...

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def load(self, source: str) -> Any:
        """Compile `source`, and return its `kernel` function for `launch`."""

    @abstractmethod
    def zero(self, address: int, nbytes: int) -> None:
        """Clear memory, in order with the launches."""

    @abstractmethod
    def launch(
        self,
        function: Any,
        blocks: int,
        threads: int,
        words: "array[int]",
        buffers: Sequence[Buffer],
        arrays: Sequence[Array],
    ) -> None:
        """Start `function`, whose one argument is a struct with the bytes of `words`."""
