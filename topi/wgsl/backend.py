"""The back end of `vulkan` and `metal`: arrays in wgpu buffers, and launches as dispatches."""

import math
import struct
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import attrs
import numpy as np

from topi.backend import NOWHERE, Array, Backend, Launch, Place
from topi.errors import DispatchError, UnsupportedError
from topi.gpu import rows
from topi.gpu.tiling import ceil, is_worth_tiling
from topi.ir import scalar
from topi.ir.dtypes import UINT8, DType
from topi.lowering.kernels import INNER, Kernel, MapKernel, Store, parameter
from topi.lowering.products import ProductKernel
from topi.util import remember, trees
from topi.util.overlap import byte_range
from topi.wgsl import codegen
from topi.wgsl.arrays import DeviceArray
from topi.wgsl.device import Binding, Device, Dispatch, open_device
from topi.wgsl.scheduling import STATUS_BYTES, Limits, Turn, launch_config

_METAL_OPERANDS = 28  # Its 31 slots also hold the arguments, the scratch memory and wgpu's sizes.


class WgslBackend(Backend):
    """Runs WGSL on `name`: "vulkan", "metal", or Metal's kernels on Vulkan as an emulator."""

    kind = "wgsl"
    kernels, is_worth_tiling = (Kernel, ProductKernel), staticmethod(is_worth_tiling)
    on_host = library_sorts = False
    host_externs = strided = chains = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._emulator = WgslBackend("metal -device=emulator") if name == "metal" else self

    def for_device(self, name: str) -> Backend:
        return self._emulator if name == "emulator" else self

    @property
    def device(self) -> Device:
        return open_device("Metal" if self.name == "metal" else "Vulkan")

    @property
    def limits(self) -> Limits:
        try:
            limits = self.device.limits
        except DispatchError:  # Source can be shown all the same.
            limits = Limits()
        return limits if self.name == "vulkan" else limits._replace(float64=False)

    def require(self) -> None:
        _ = self.device

    def synchronize(self) -> None:
        self.device.read(self.device.nothing.buffer, 0, 4)

    def joined(self, launches: Sequence[Launch], count: int) -> Launch | None:
        return rows.joined(launches, count, self.limits.chip)

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        return codegen.source(launch_config(kernel, parameters, self.limits).template)

    def scratch_bytes(self, kernel: Kernel, parameters: Sequence[int]) -> int:
        nbytes = launch_config(kernel, parameters, self.limits).scratch_bytes
        return nbytes and nbytes + self.device.alignment  # Its binding begins at an aligned place.

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        device, actions = self.device, [*map(self._bound, launches)]
        used = {place.array for launch in launches for place in launch.operands}

        def run(*arrays: Array) -> None:
            uploaded = {k: self.upload(arrays[k]) for k in used if type(arrays[k]) is np.ndarray}
            held = [uploaded.get(k, x) for k, x in enumerate(arrays)]
            pending: list[Dispatch] = []
            for action in actions:
                action(held, pending)
            device.submit(pending)

        return run

    def _bound(self, launch: Launch) -> Callable[[Sequence[DeviceArray], list[Dispatch]], None]:
        """Bind one launch, with its smallest operands in pools if it has too many to bind."""
        bindings = self.device.max_bindings - 1  # One is the scratch memory's.
        bindings = bindings if self.name == "vulkan" else min(bindings, _METAL_OPERANDS)
        if len(launch.operands) <= bindings:
            return _BoundLaunch(launch, self.device, self.limits)
        smaller, sizes, moves = _pooled(launch, bindings)
        bound = self._bound(smaller)

        def run(given: Sequence[DeviceArray], pending: list[Dispatch]) -> None:
            arrays = [*given, *(self.empty((n,), UINT8) for n in reversed(sizes))]

            def view(place: Place) -> DeviceArray:
                x = arrays[place.array]
                return DeviceArray(self, x.buffer, x.offset + place.offset, (place.nbytes,), UINT8)

            self.device.submit(pending)
            for k, there in moves.items():
                self.assign(view(there), view(launch.operands[k]))
            bound(arrays, pending)
            self.device.submit(pending)
            for k in moves.keys() & launch.kernel.written:
                self.assign(view(launch.operands[k]), view(moves[k]))

        return run

    def owns(self, array: Any) -> bool:
        return type(array) is DeviceArray and array.owner is self

    def plain_context(self, inputs: Sequence[Any], out: Any) -> Hashable:
        given = [*inputs, *(() if out is None else trees.leaves(out))]
        return self if all(map(self.owns, given)) else None

    def empty(self, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        buffer = self.device.allocate(math.prod(shape) * dtype.itemsize)
        return DeviceArray(self, buffer, 0, tuple(shape), dtype)

    def upload(self, array: np.ndarray[Any, Any]) -> DeviceArray:
        buffer = self.device.allocate(array.nbytes, array.ravel().view(np.uint8))
        return DeviceArray(self, buffer, 0, array.shape, array.dtype)

    def address(self, array: Array) -> int:
        """Invent an address for `array`, as wgpu has none: aligned, and far from other buffers'."""
        return (id(array.buffer) << 48) + array.offset if self.owns(array) else 0

    def assign(self, target: DeviceArray, source: DeviceArray) -> None:
        """Copy between arrays of one shape and dtype, in different buffers."""
        if not target.size:
            return
        dense = target.flags.c_contiguous and source.flags.c_contiguous
        if dense and not any(n % 4 for n in (target.offset, source.offset, target.nbytes)):
            whole = Binding(source.buffer, source.offset, source.nbytes)
            return self.device.copy(whole, target.buffer, target.offset)
        size = min(target.itemsize, 8)
        axes = list(zip(target.shape, target.strides, source.strides))
        if target.itemsize > size:  # No integer is that wide, so its words are one more axis.
            axes.append((target.itemsize // size, size, size))
        parameters = [1, 1, target.nbytes // size]
        for n, to, from_ in axes:
            parameters += [n, to // size, from_ // size]
        places = [Place(1, 0, 0), Place(2, 0, 0)]
        launch = Launch(_copier(len(axes), size), parameters, places, NOWHERE)
        self.bind([launch])(None, target, source)


class _BoundLaunch:
    """A kernel launch, prepared as far as is possible before its arrays are known."""

    def __init__(self, launch: Launch, device: Device, limits: Limits) -> None:
        self._launch, self._device, self._limits = launch, device, limits
        kernel, parameters, operands, scratch = launch
        template, self._turns, _, self._driven = launch_config(kernel, parameters, limits)
        for place in (*operands, scratch):
            self._require_room(place.nbytes)
        if any(turn.skipped + turn.blocks * template.threads >= 2**32 for turn in self._turns):
            raise UnsupportedError(
                f"a kernel over {tuple(parameters[:3])} needs over 2**32 threads"
            )
        source = codegen.source(template)
        self._pipelines = [device.pipeline(source, x.entry, len(operands)) for x in self._turns]
        self._arguments: dict[Hashable, tuple[Binding, int]] = {}

    def _require_room(self, nbytes: int) -> None:
        if nbytes > self._limits.binding_bytes:
            raise UnsupportedError(
                f"an array of {nbytes:,} bytes is past the {self._limits.binding_bytes:,} that "
                f"{self._device.name} lets a kernel bind: work on it in slices"
            )

    def _binding(self, place: Place, arrays: Sequence[DeviceArray]) -> tuple[Binding, int]:
        """The range of a buffer that holds `place`, and how many bytes into that it begins."""
        array = arrays[place.array]
        first = array.offset + place.offset
        start, end = byte_range(array, first) if place.array else (first, first + place.nbytes)
        if start == end:
            return self._device.nothing, 0
        start -= start % self._device.alignment
        size = ceil(end - start, 8) * 8
        self._require_room(size)
        return Binding(array.buffer, start, size), first - start

    def _packed(self, turn: Turn, bases: Sequence[int]) -> bytes:
        """The bytes of one dispatch's arguments, laid out as the struct `Args` is."""
        parameters, (across, along, size, _, tiles, groups) = self._launch.parameters, turn.grid
        return struct.pack(
            f"<3q8x2Q8I16x{len(parameters) - 3}q{len(bases)}I",
            *(*parameters[:3], turn.first, turn.last),
            *(turn.blocks, across, along, size, tiles, groups, turn.skipped, turn.slots),
            *(*parameters[3:], *bases),
        )

    def _uploaded(self, bases: tuple[int, ...], only: tuple[Turn, ...]) -> tuple[Binding, int]:
        """Upload each dispatch's arguments; give the first's binding and the stride in bytes."""
        records = [self._packed(turn, bases) for turn in only or self._turns]
        size = ceil(len(records[0]), 16) * 16
        pitch = ceil(size, self._device.uniform_alignment) * self._device.uniform_alignment
        contents = b"".join(record.ljust(pitch, b"\0") for record in records)
        buffer = self._device.allocate(len(contents), contents, "UNIFORM")
        return remember(self._arguments, (bases, only), (Binding(buffer, 0, size), pitch), 16)

    def _scratch(self, arrays: Sequence[DeviceArray]) -> Binding:
        scratch = self._launch.scratch
        if not scratch.nbytes:
            return self._device.nothing
        skip = -(arrays[0].offset + scratch.offset) % self._device.alignment
        return self._binding(Place(0, scratch.offset + skip, scratch.nbytes - skip), arrays)[0]

    def __call__(self, arrays: Sequence[DeviceArray], pending: list[Dispatch]) -> None:
        """Add the launch's dispatches to `pending`, or else run them after it."""
        if not self._driven:
            return self._add(arrays, pending)
        self._device.submit(pending)
        for turn in self._turns:
            self._drive(arrays, turn, pending)

    def _drive(self, arrays: Sequence[DeviceArray], turn: Turn, pending: list[Dispatch]) -> None:
        """Run a loop whose time depends on data, a dispatch at a time, until it has finished."""
        device, length, steps = self._device, self._launch.parameters[1], turn.last
        buffer, at, _ = self._scratch(arrays)
        while True:
            device.copy(device.nothing._replace(size=STATUS_BYTES), buffer, at)
            self._add(arrays, pending, turn)
            device.submit(pending)
            goes_on, cut = struct.unpack("<2I", device.read(buffer, at, at + STATUS_BYTES))
            if cut:
                raise UnsupportedError(
                    f"a loop within another takes more iterations than {device.name} allows "
                    f"in one step of the outer loop, about {self._limits.iterations:,}"
                )
            if turn.last == length:
                return
            first = turn.last if goes_on else length
            turn = turn._replace(first=first, last=min(first + steps, length))

    def _add(self, arrays: Sequence[DeviceArray], pending: list[Dispatch], *only: Turn) -> None:
        """Add to `pending` the dispatches of all the launch's turns, or of `only` these."""
        kernel, _, operands, _ = self._launch
        bound = [self._binding(place, arrays) for place in operands]
        bases = tuple([skip // x.itemsize for (_, skip), x in zip(bound, kernel.operands)])
        arguments, pitch = self._arguments.get((bases, only)) or self._uploaded(bases, only)
        memory = self._scratch(arrays)
        group = self._device.bind_group([arguments, memory, *(binding for binding, _ in bound)])
        for k, (pipeline, turn) in enumerate(zip(self._pipelines, only or self._turns)):
            if turn.first:  # A watchdog times each submission, so a long loop takes several.
                self._device.submit(pending)
            pending.append(Dispatch(pipeline, group, k * pitch, turn.blocks))


def _pooled(launch: Launch, bindings: int) -> tuple[Launch, list[int], dict[int, Place]]:
    """Pack the smallest operands into a buffer for each dtype, a pool, until `bindings` suffice.

    Give the new launch, the pools' sizes, and the place in a pool of each operand that moves.
    """
    kernel, parameters, places, scratch = launch
    # A strided input has no `nbytes`, and stays where it is.
    spare = [k for k, place in enumerate(places) if place.nbytes and k != kernel.fault]
    spare.sort(key=lambda k: -places[k].nbytes)
    moved: dict[int, Place] = {}
    sizes: Counter[DType] = Counter()
    while len(places) - len(moved) + len(sizes) > bindings:
        if not spare:
            raise UnsupportedError(
                f"a kernel reads too many strided arrays for this device's {bindings} bindings: "
                "copy some of them first"
            )
        k = spare.pop()
        dtype, nbytes = kernel.operands[k], places[k].nbytes
        moved[k] = Place(-1 - [*sizes, dtype].index(dtype), sizes[dtype], nbytes)
        sizes[dtype] += ceil(nbytes, 8) * 8
    kept, pools = [k for k in range(len(places)) if k not in moved], list(sizes)
    starts = {k: parameter(len(parameters) + j) for j, k in enumerate(moved)}

    def place(k: int, offset: Any) -> tuple[int, Any]:
        if k in moved:
            return len(kept) + pools.index(kernel.operands[k]), offset + starts[k]
        return k if k < 0 else kept.index(k), offset

    smaller = attrs.evolve(
        kernel.relocated(place),
        operands=(*(kernel.operands[k] for k in kept), *pools),
        num_parameters=len(parameters) + len(moved),
        fault=None if kernel.fault is None else kept.index(kernel.fault),
    )
    numbers = [*parameters, *(x.offset // kernel.operands[k].itemsize for k, x in moved.items())]
    whole = [Place(-1 - j, 0, sizes[dtype]) for j, dtype in enumerate(pools)]
    launch = Launch(smaller, numbers, [*(places[k] for k in kept), *whole], scratch)
    return launch, list(sizes.values()), moved


@cache
def _copier(ndim: int, itemsize: int) -> MapKernel:
    """The kernel of a strided copy. Each axis has three parameters: its length and two strides."""
    dtype, to, from_ = np.dtype(f"u{itemsize}"), scalar.ZERO, scalar.ZERO
    rest: Any = INNER.astype("uint32")
    for k in reversed(range(ndim)):
        n, *strides = (parameter(3 + 3 * k + j) for j in range(3))
        index, rest = rest % n.astype("uint32"), rest // n.astype("uint32")
        to, from_ = to + index * strides[0], from_ + index * strides[1]
    store = Store(0, to, scalar.node("load", (from_, scalar.TRUE), dtype, 1))
    return MapKernel(operands=(dtype, dtype), num_parameters=3 + 3 * ndim, stores=(store,))
