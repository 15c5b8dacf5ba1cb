"""A specialization bound to one set of sizes: places for its tensors, and kernels ready to run.

An action is a function of the arrays [arena, inputs, constants, results] that runs some steps
(kernels, externs or checks). A segment is a list of actions. A size that depends on data ends it,
and the next segment is bound once that size is known.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias

import attrs
import numpy as np

from opdef.arrays import to_host
from opdef.runtime import bounds
from opdef.runtime.arena import Allocator, Workspace, grown
from opdef.runtime.outputs import Outputs, Pairs, Result, is_ready
from opdef.runtime.specialization import Specialization, run_checks
from strategies.target import backend_for
from topi.backend import BUFFER, NOWHERE, Array, Backend, Launch, Place
from topi.errors import ArgumentError, TypeInferenceError
from topi.ir import Atom, Input, Tensor, sizes
from topi.lowering.chains import Chain
from topi.lowering.core_kernel import with_shared_operands
from topi.lowering.steps import ExternStep, KernelStep, ReadStep, Step
from topi.util import cached_property, remember, trees

Action: TypeAlias = Callable[..., object]
# For profiling: `watch(specialization, step, its bytes, action)` gives what to run for one step.
Watch: TypeAlias = Callable[[Specialization, Step, int, Action], Action]
View: TypeAlias = Callable[[Sequence[Array]], Array]  # Finds a tensor among the arrays of a run.


class _SpeculationError(Exception):
    """A check failed in a trace that speculates, so the call must run from a cautious one."""


class Plan:
    """A specialization with numbers for its sizes: where each tensor lies, and what to launch."""

    def __init__(
        self,
        name: str,
        specialization: Specialization,
        values: dict[Atom, int],
        context: Hashable,
        workspace: Workspace | None,
        watch: Watch | None = None,
        backend: Backend | None = None,
    ) -> None:
        self.name, self.specialization, self.context = name, specialization, context
        self.workspace, self.watch = workspace, watch
        self.backend = backend = backend or backend_for(specialization.record.target)
        self.structure = trees.structure(specialization.result)
        lowered, program = specialization.lowered, specialization.program
        constants, uploads = lowered.constants, lowered.uploads.get(context)
        if uploads is None:
            uploads = [*map(backend.upload, constants.values())]
            remember(lowered.uploads, context, uploads, 8)
        self._rest = (*uploads, *[None] * len(program.results))
        self.first_result = 1 + len(specialization.inputs) + len(constants)
        placed = enumerate([*constants, *program.results], 1 + len(specialization.inputs))
        self.numbers = {x: k for k, x in placed}
        self._flat = type(self.structure) is tuple and set(self.structure) <= {None}
        self._empty = np.empty if backend.on_host else backend.empty
        reads_back = (not isinstance(x, KernelStep) for x in program.steps)
        self._needs_host = not backend.on_host and any(reads_back)
        self.first = first = Segment(self, values)
        self._single = backend.unaligned and self.structure is None and not first.count
        # One action, on nothing but the inputs and one result, is most eager calls.
        is_bare = len(first.actions) == len(self._rest) == 1 and not first.arena_bytes
        self._lone = self._single and is_bare

    @cached_property
    def _cautious(self) -> Plan:
        values = self.first.values
        specialization = self.specialization.cautious(values)
        return Plan(self.name, specialization, values, self.context, self.workspace, self.watch)

    def run(self, inputs: Sequence[Array], out: Any = None) -> Any:
        segment, workspace = self.first, self.workspace
        if self._lone:
            _, shape, dtype = segment.results[0]
            if out is None or is_ready(out, shape, dtype, inputs):
                out = np.empty(shape, dtype) if out is None else out
                segment.actions[0](None, *inputs, out)
                if workspace:
                    workspace.last = segment
                return out
        if self._needs_host and self.backend.capturing():
            if self.specialization.record.speculates:
                return self._cautious.run(inputs, out)
            raise ArgumentError(
                f"{self.name}: a CUDA graph cannot capture this call, as it uses a library, checks "
                "an index or a range, or has a size that depends on data; make it outside the graph"
            )
        arena = workspace.arenas.pop(self.context, None) if workspace else None
        arrays = [arena, *inputs, *self._rest]
        ready = out is None or (self._single and is_ready(out, *segment.results[0][1:], inputs))
        outputs = None if ready else Outputs(self, inputs, out)
        while True:
            if outputs is None:
                for number, shape, dtype in segment.results:
                    arrays[number] = self._empty(shape, dtype) if out is None else out
            elif shared := outputs.provide(segment.results, segment.count is None, arrays):
                segment = segment.sharing(shared)
            if segment.arena_bytes and (arena is None or len(arena) < segment.arena_bytes):
                arrays[0] = arena = None if segment is self.first else arena
                arrays[0] = arena = grown(arena, segment.arena_bytes, self.backend, bool(workspace))
            try:
                for action in segment.actions:
                    action(*arrays)
            except _SpeculationError:
                return self._cautious.run(inputs, out)
            if segment.count is None:
                break
            count = segment.count(arrays)
            segment = segment.following.get(count) or segment.after(count)
        if not self.backend.on_host:
            self.backend.keep_if_captured(arena, self._rest)
        if workspace:
            workspace.arenas[self.context], workspace.last = arena, segment
        if outputs is not None:
            outputs.deliver(arrays)
        if self.structure is None:
            return arrays[-1]
        if self._flat:
            return tuple(arrays[self.first_result :])
        return trees.unflatten(self.structure, arrays[self.first_result :])


class Segment:
    """A run of actions that follows the segment `before`. `count` reads any size that ends it.

    `shared` pairs the numbers of each input and result that are the very same memory.
    """

    def __init__(
        self, plan: Plan, values: dict[Atom, int], before: Segment | None = None, shared: Pairs = ()
    ) -> None:
        self.plan, self.values, self._before, self._shared = plan, values, before, shared
        self._variants: dict[Pairs, Segment] = {}
        self._allocator: Allocator = copy.copy(before._allocator) if before else Allocator()
        self._live: dict[Tensor, Place] = dict(before._live) if before else {}
        # The places in the arena, of this segment and of the earlier ones.
        self.intermediates: dict[Tensor, Place] = dict(before.intermediates) if before else {}
        self._end: int = before._end if before else -1
        self.actions: list[Action] = []
        self.results: list[Result] = []
        self.count: Callable[[Sequence[Array]], int] | None = None
        self.following: dict[int, Segment] = {}
        self._launches: list[Launch] = []
        program, last_use = plan.specialization.program, plan.specialization.lowered.last_use
        live, allocator = self._live, self._allocator
        while not self.count and self._end + 1 < len(program.steps):
            first, chain = self._end + 1, program.chains.get(self._end + 1)
            steps = program.steps[first : first + (chain.num_parts if chain else 1)]
            if not (chain and self._bind_chain(chain, steps)):
                del steps[1:]
                self._bind(steps[0], [live.get(x) or self._place(x) for x in steps[0].operands])
            self._end += len(steps)
            for x in (x for step in steps for x in step.operands):
                if last_use[x] <= self._end and x in live and live[x].array == 0:
                    allocator.release(live.pop(x).offset)
        self._flush()
        self.arena_bytes = allocator.size

    def after(self, count: int) -> Segment:
        lowered = self.plan.specialization.lowered
        (atom,) = sizes.data_size(lowered.program.steps[self._end].operands[0]).leaves
        known = dict.fromkeys((atom, lowered.renamed.get(atom, atom)), count)
        values = self.values | known
        run_checks({x: leaves for x, leaves in lowered.checks.items() if leaves & {*known}}, values)
        return remember(self.following, count, Segment(self.plan, values, self), 16)

    def sharing(self, shared: Pairs) -> Segment:
        made = self._variants.get(shared) or Segment(self.plan, self.values, self._before, shared)
        return self._variants.setdefault(shared, made)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple([sizes.evaluate(n, self.values) for n in tensor.shape])

    def _place(self, tensor: Tensor) -> Place:
        shape = self.shape(tensor)
        nbytes = math.prod(shape) * tensor.dtype.itemsize
        if isinstance(tensor.stage, Input):
            strided = self.plan.specialization.signature.slots[tensor.stage.number].layout
            place = Place(1 + tensor.stage.number, 0, 0 if strided else nbytes)
        elif nbytes >= 2**62:
            raise MemoryError(f"{self.plan.name}: no array can have the shape {shape}")
        elif tensor in self.plan.numbers:
            place = Place(self.plan.numbers[tensor], 0, nbytes)
            if place.array >= self.plan.first_result:
                self.results.append((place.array, shape, tensor.dtype))
        else:
            place = self.intermediates[tensor] = Place(0, self._allocator.take(nbytes), nbytes)
        self._live[tensor] = place
        return place

    def _bind(self, step: Step, places: list[Place]) -> None:
        if isinstance(step, KernelStep):
            self._launch(step, places)
            return
        self._flush()
        views = [_viewer(place, self.shape(x), x) for place, x in zip(places, step.operands)]
        if isinstance(step, ExternStep):
            self._add(step, places, _extern(step, views, self.plan.backend))
        elif step.is_size:
            self.count = lambda arrays: int(views[0](arrays))
        else:
            self.actions.append(_raiser(self, step, views[0], places[0]))

    def _bind_chain(self, chain: Chain, parts: Sequence[Any]) -> bool:
        """Try to bind the consecutive kernels `parts` as one action. Return whether that worked."""

        def place(x: Tensor) -> Place:
            if x in chain.buffers:
                return Place(BUFFER, chain.buffers[x], math.prod(self.shape(x)) * x.dtype.itemsize)
            return self._live.get(x) or self._place(x)

        sized = ((part, self._sized(part)[1]) for part in parts)
        launches = [Launch(x.kernel, n, [*map(place, x.operands)], NOWHERE) for x, n in sized]
        if not all(math.prod(launch.parameters[:3]) for launch in launches):
            return False
        rows = sizes.evaluate(chain.rows, self.values)
        self._flush()
        if action := self.plan.backend.bind_chain(launches, rows, chain.streams):
            places = {x: None for launch in launches for x in launch.operands if x.array != BUFFER}
            self._add(parts[0], list(places), action)
        return action is not None

    def _sized(self, step: KernelStep) -> tuple[KernelStep, list[int]]:
        step, parameters = step.sized(self.values)
        count = math.prod(parameters[: 3 : 1 + step.kernel.ends_early])
        fits = count < 2**62 and -(2**63) <= min(parameters) <= max(parameters) < 2**63
        if not (fits or _is_idle(step, parameters)):
            raise TypeInferenceError(
                f"{self.plan.name}: a size or an offset does not fit in 62 bits"
            )
        return step, parameters

    def _launch(self, step: KernelStep, places: list[Place]) -> None:
        backend, scratch, (form, parameters) = self.plan.backend, NOWHERE, self._sized(step)

        def are_one(a: int, b: int) -> bool:
            return places[a] == places[b] or (places[a].array, places[b].array) in self._shared

        kernel: Any = form.kernel
        if _is_idle(form, parameters) or (form.copied and (are_one(0, 1) or are_one(1, 0))):
            return
        if pairs := tuple([pair for pair in form.carried if are_one(*pair)]):
            kernel = with_shared_operands(kernel, pairs)
        if nbytes := backend.scratch_bytes(kernel, parameters):
            scratch = Place(0, self._allocator.take(nbytes), nbytes)
            self._allocator.release(scratch.offset)
        launch = Launch(kernel, parameters, places[: len(form.operands)], scratch)
        if self.plan.watch:
            self._add(step, places, backend.bind([launch]))
        else:
            self._launches.append(launch)

    def _add(self, step: Step, places: list[Place], action: Action) -> None:
        plan, nbytes = self.plan, sum(place.nbytes for place in places)
        watched = plan.watch and plan.watch(plan.specialization, step, nbytes, action)
        self.actions.append(watched or action)

    def _flush(self) -> None:
        """Bind the pending kernel launches as one action, and append it to `actions`."""
        if self._launches:
            self.actions.append(self.plan.backend.bind(self._launches))
            self._launches = []


def _is_idle(step: KernelStep, parameters: Sequence[int]) -> bool:
    outer, length, inner = parameters[:3]
    return not (outer and inner and (length or getattr(step.kernel, "final_stores", None)))


def _viewer(place: Place, shape: tuple[int, ...], tensor: Tensor) -> View:
    (number, offset, nbytes), dtype = place, tensor.dtype

    def view(arrays: Sequence[Array]) -> Array:
        if number:
            return arrays[number].view()
        if type(arrays[0]) is np.ndarray:
            return np.ndarray(shape, dtype, arrays[0], offset)
        return arrays[0][offset : offset + nbytes].view(dtype).reshape(shape)

    return view


def _extern(step: ExternStep, views: Sequence[View], backend: Backend) -> Action:
    count, via_host = len(step.stage.operands), backend.host_externs

    def given(x: Array) -> Array:
        x = np.asarray(to_host(x), order="C") if via_host else x
        if not isinstance(x, np.ndarray):
            return x
        x.flags.writeable = False
        return x if backend.on_host or via_host else backend.upload(x)  # A number came by value.

    def call(*arrays: Array) -> None:
        operands = [view(arrays) for view in views]
        outputs = [np.empty(x.shape, x.dtype) if via_host else x for x in operands[count:]]
        step.stage.fn(*map(given, operands[:count]), *outputs)
        for x, values in zip(operands[count:], outputs if via_host else ()):
            x[...] = backend.upload(values)

    return call


def _raiser(segment: Segment, step: ReadStep, flag: View, place: Place) -> Action:
    plan, values = segment.plan, segment.values
    name, specialization, on_host = plan.name, plan.specialization, plan.backend.on_host
    stages = specialization.program.groups[specialization.program.group_of[step]]

    def check(*arrays: Array) -> None:
        # On the host the flag's lowest byte is quicker to get than a view of the arena.
        if arrays[0].item(place.offset) if on_host else int(flag(arrays)):
            if specialization.record.speculates:
                raise _SpeculationError
            inputs, outs = arrays[1 : len(specialization.inputs) + 1], arrays[plan.first_result :]
            # An `out` may have overwritten an input, which then no longer shows the index.
            pairs = ((x, y) for x in inputs for y in outs if y is not None)
            intact = plan.backend.on_host and not any(np.may_share_memory(*x) for x in pairs)
            rerun = intact and partial(run, inputs)
            raise bounds.error(name, specialization, stages, values, rerun)

    def run(inputs: Sequence[Array], tensors: Any) -> Any:
        other = attrs.evolve(specialization, result=tensors)
        return Plan(name, other, plan.first.values, plan.context, None).run(inputs)

    return check
