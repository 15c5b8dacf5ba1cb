"""A launch as dispatches: its pipelines, its bindings and the bytes of its arguments."""

import struct
from collections.abc import Sequence

from topi.backend import Launch, Place
from topi.errors import UnsupportedError
from topi.gpu.tiling import ceil
from topi.util.cache import remember
from topi.util.overlap import byte_range
from topi.wgsl import codegen
from topi.wgsl.arrays import DeviceArray
from topi.wgsl.device import Binding, Device, Dispatch
from topi.wgsl.scheduling import Limits, Turn, launch_config


class BoundLaunch:
    """All of a launch that does not depend on where its arrays lie."""

    def __init__(self, launch: Launch, device: Device, limits: Limits) -> None:
        self._launch, self._device, self._limits = launch, device, limits
        kernel, parameters, operands, scratch = launch
        template, self._turns, _ = launch_config(kernel, parameters, limits)
        for place in (*operands, scratch):
            self._require_room(place.nbytes)
        if any(turn.skipped + turn.blocks * template.threads >= 2**32 for turn in self._turns):
            raise UnsupportedError(
                f"a kernel over {tuple(parameters[:3])} needs over 2**32 threads"
            )
        source = codegen.source(template)
        self._pipelines = [device.pipeline(source, x.entry, len(operands)) for x in self._turns]
        self._arguments: dict[tuple[int, ...], tuple[Binding, int]] = {}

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

    def _uploaded(self, bases: tuple[int, ...]) -> tuple[Binding, int]:
        """Upload every dispatch's arguments. Give the first one's binding, and their pitch."""
        records = [self._packed(turn, bases) for turn in self._turns]
        size = ceil(len(records[0]), 16) * 16
        pitch = ceil(size, self._device.uniform_alignment) * self._device.uniform_alignment
        contents = b"".join(record.ljust(pitch, b"\0") for record in records)
        buffer = self._device.allocate(len(contents), contents, "UNIFORM")
        return remember(self._arguments, bases, (Binding(buffer, 0, size), pitch), 16)

    def dispatches(self, arrays: Sequence[DeviceArray]) -> list[Dispatch]:
        kernel, _, operands, scratch = self._launch
        bound = [self._binding(place, arrays) for place in operands]
        bases = tuple([skip // x.itemsize for (_, skip), x in zip(bound, kernel.operands)])
        arguments, pitch = self._arguments.get(bases) or self._uploaded(bases)
        memory = self._device.nothing
        if scratch.nbytes:
            skip = -(arrays[0].offset + scratch.offset) % self._device.alignment
            aligned = Place(0, scratch.offset + skip, scratch.nbytes - skip)
            memory, _ = self._binding(aligned, arrays)
        group = self._device.bind_group([arguments, memory, *(binding for binding, _ in bound)])
        return [
            Dispatch(pipeline, group, k * pitch, turn.blocks)
            for k, (pipeline, turn) in enumerate(zip(self._pipelines, self._turns))
        ]
