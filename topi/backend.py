"""What the runtime asks of a back end: memory, and kernels bound to sizes and run in sequence."""

from __future__ import annotations

import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from topi.ir.dtypes import BOOL, INT64, NAMES, DType
from topi.util.overlap import byte_range

if TYPE_CHECKING:
    from topi.lowering.kernels import Kernel

# A NumPy array, or one on a device: see `Backend.empty`.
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


NOWHERE = Place(0, 0, 0)
BUFFER = -1  # The `array` of a tensor within a chain. Its `offset` numbers the buffer.


class Launch(NamedTuple):
    """A kernel with its parameters, its operands, and uninitialised scratch memory."""

    kernel: Kernel
    parameters: Sequence[int]
    operands: Sequence[Place]
    scratch: Place


class Backend(ABC):
    """The base class of back ends. Only `bind` is required: the defaults suit NumPy arrays."""

    kind = "plug-in"  # Or "generic", "cpu", "cuda" or "wgsl", as in `topi.cuda.Schedule`.
    # The classes of kernel that it runs. Keyed, window and `topk` kernels must be listed by name.
    kernels: Collection[type] = (object,)
    # Its own test of a product's rows, columns and depth, if it tiles none within a loop's step.
    is_worth_tiling: Callable[[int, int, int], bool] | None = None
    dtypes: Collection[str] = NAMES  # The dtypes that it holds and computes in.
    schedule_class: Any = None  # The class of what `schedule` returns.
    max_in_order = 0  # It never regroups a reduction of at most this many elements.
    on_host = True  # Whether its arrays are NumPy's.
    host_externs = False  # Whether an `extern` gets NumPy copies of its device arrays.
    library_sorts = True  # Whether `np.argsort` sorts its arrays. If not, a radix sort does.
    strided = False  # Whether kernels read strided inputs where they lie. If not, they get copies.
    unaligned = False  # Whether they read inputs that are not aligned to their element size.
    transposes = False  # Whether loops are fast on inputs that are contiguous only along the loop.
    chains = False  # Whether kernels over the same rows are fused, for `bind_chain`.
    siblings = False  # Whether reductions may share a kernel, as that changes no bit of any.

    @abstractmethod
    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        """A function `run(*arrays)` that runs `launches` in order, for any thread to call.

        It is made once per set of sizes, and should cost a few microseconds a launch once the
        kernels are compiled. The arrays may differ from call to call. On any back end a 0-d input
        may be a NumPy array, whose value then travels with the launch.
        """

    def bind_chain(
        self, launches: Sequence[Launch], rows: int, streams: bool
    ) -> Callable[..., object] | None:
        """Return one function that runs `launches` block by block, or None to use `bind`.

        The kernels all run over `rows` rows. A row of one needs only the same row of the kernels
        before it or, if `streams`, only the same element.
        """
        launch = self.joined(launches, rows)
        return launch and self.bind([launch])

    def joined(self, launches: Sequence[Launch], count: int) -> Launch | None:
        """Return one launch that does the `launches` of a chain of `count` rows, or None."""
        return None

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        """The code that `bind` would compile. This needs no device."""
        from topi.lowering.listing import listing

        return listing(kernel)

    def refusal(self, kernel: Kernel) -> str | None:
        """Name what `kernel` needs and this back end lacks, or None. Called before any run."""
        if not isinstance(kernel, tuple(self.kernels)):
            return f"a {type(kernel).__name__}"
        if self.dtypes is NAMES:
            return None
        held = {dtype.name for dtype in kernel.operands}
        # Offsets and guards need these two, even where no array may have them.
        used = {x.dtype.name for x in kernel.nodes()} - {INT64.name, BOOL.name}
        for names, what in ((held, "arrays"), (used, "arithmetic")):
            if missing := sorted(names.difference(self.dtypes)):
                return f"{' and '.join(missing)} {what}"
        return None

    def for_device(self, name: str) -> Backend:
        """The back end for a target with `-device=name`."""
        return self

    def schedule(self, kernel: Kernel, parameters: Sequence[int]) -> Any:
        """`kernel.schedule` with this back end's own choices filled in, if it has schedules."""
        return None

    def footprint(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        """What a launch takes of the device, such as its blocks and registers, for `explain`."""
        return ""

    def alternatives(self, kernel: Kernel, parameters: Sequence[int]) -> Sequence[Any]:
        """The schedules that `opdef.tune` should try for the kernel of a loop."""
        return ()

    def machine(self) -> str:
        """The name of the hardware. A tuning record counts only on hardware of the same name."""
        return platform.machine()

    def hardware(self, triple: str | None, cpu: str | None) -> dict[str, str]:
        """Return default values, by name, for a target's -arch, -mattr, -model and -num-cores."""
        return {"model": self.machine()}

    def scratch_bytes(self, kernel: Kernel, parameters: Sequence[int]) -> int:
        """The size of the `scratch` that a launch of `kernel` gets."""
        return 0

    def require(self) -> None:  # noqa: B027
        """Raise a `DispatchError` that says what to do, unless kernels can run here."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the kernels launched so far."""

    def capturing(self) -> bool:
        """Whether launches are being recorded, to be run again later on the same addresses."""
        return False

    def keep_if_captured(self, *memory: object) -> None:  # noqa: B027
        """Keep `memory` alive for good if launches are being recorded, as replays use it."""

    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]:
        """Make current the device and stream that the caller's `arrays` belong to.

        Entered around each call when not `on_host`. Its value names that device and stream, and
        arenas and constants are kept per value.
        """
        return nullcontext(None if self.on_host else self)

    def plain_context(self, inputs: Sequence[Any], out: Any) -> Hashable:
        """Quickly give the value of `context`, for arrays that need no device switch or `adopt`.

        Return None for any other `inputs` and `out`.
        """
        return None

    def owns(self, array: Any) -> bool:
        """Whether `array` is a device array of this back end. Such an array picks the target."""
        return False

    def adopt(self, array: Any) -> tuple[Array, bool]:
        """A view of a DLPack producer on this back end's device, and whether it may be written."""
        view = np.from_dlpack(array)
        return view, view.flags.writeable

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        """Copy a C-contiguous host array, such as a constant, to the device."""
        return array

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Allocate a new C-contiguous array.

        A device array must have NumPy's `shape`, `strides`, `dtype`, `ndim`, `size`, `itemsize`,
        `nbytes`, `flags.c_contiguous`, `len`, `int`, slices and assignment to them, `view`,
        `reshape`, `copy`, `fill` and `item`, and `get` brings it to the host as in CuPy.
        """
        return np.empty(shape, dtype)

    def copy(self, source: Array, destination: Array) -> Array:
        """Copy `source` into `destination` and return it. Either may have any strides."""
        destination[...] = source
        return destination

    def address(self, array: Array) -> int:
        """Where the first element of `array` lies."""
        address: int = array.__array_interface__["data"][0]
        return address

    def overlap(self, a: Array, b: Array) -> bool:
        """Whether the memory ranges of two arrays meet."""
        if self.on_host:
            return np.may_share_memory(a, b)
        starts, stops = zip(*(byte_range(x, self.address(x)) for x in (a, b)))
        return bool(max(starts) < min(stops))
